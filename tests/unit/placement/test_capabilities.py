from dataclasses import replace

import pytest

from capacity_reporter.model.report import Location, Route
from capacity_reporter.placement import capabilities
from tests.support.scheduling import GIB, TIB
from tests.support.standings import standing
from tools.generated_maps import FSID

SIZES = {"total_capacity_gb": 1000, "free_capacity_gb": 901, "provisioned_capacity_gb": 500}


@pytest.mark.parametrize(
    ("location_info", "pool"),
    [
        (f"ceph:/etc/ceph/ceph.conf:{FSID}:cinder:volumes", "volumes"),
        (f"ceph::{FSID}:None:a:b\n", "a:b\n"),
        (f"ceph:/odd:path:{FSID}:cinder:volumes", "volumes"),
        ("LVMVolumeDriver:node:cinder-volumes:thin:0", None),
        (None, None),
    ],
)
def test_only_an_rbd_backend_has_a_location(location_info, pool):
    found = capabilities.location_of("host@b#pool#2", {"location_info": location_info})
    assert found == (pool and Location("host@b", FSID, pool))


def test_our_numbers_are_rounded_up_to_cinder_s_units():
    found = replace(standing("a", (0.5 + 1 / TIB, 0, 0)), age_seconds=1.26)
    assert capabilities.measured(found) == {
        "provisioned_capacity_gb": 513,
        "capacity_report_age_seconds": 1.3,
        **found.usage.ratios(),
    }


@pytest.mark.parametrize(
    ("quota", "max_avail", "dynamic", "total", "free"),
    [
        (0, 70.126, False, 20 * 1024, 70.13),
        (0, 70.126, True, 100.13, 70.13),
        (50, 70, False, 50, 20),
        (500, 70, True, 100, 70),
        (20, 70, True, 30, 0),
    ],
)
def test_a_data_pool_s_size_is_worked_out_as_the_driver_would(
    quota, max_avail, dynamic, total, free
):
    sizes = {
        "quota_bytes": quota * GIB,
        "stored_bytes": 30 * GIB,
        "max_avail_bytes": max_avail * GIB,
    }
    split = replace(
        standing("a", **sizes),
        image_pool=standing("b").image_pool,
        route=Route("", "", "", dynamic),
    )
    measured = capabilities.measured(split)
    assert (measured["total_capacity_gb"], measured["free_capacity_gb"]) == (total, free)


@pytest.mark.parametrize(
    ("changes", "setting", "ratio"),
    [
        ({}, "2.5", 2.5),
        ({}, "auto", 6),
        ({"provisioned_capacity_gb": 0}, "auto", 20),
        ({"free_capacity_gb": "unknown"}, "auto", 1),
        ({"total_capacity_gb": "unknown"}, "auto", 1),
    ],
)
def test_the_over_subscription_ratio(changes, setting, ratio):
    assert capabilities.over_subscription_ratio(SIZES | changes, setting) == ratio


@pytest.mark.parametrize(("reserved", "setting", "headroom"), [(None, 2, 1500), (10, "auto", 4900)])
def test_the_headroom(reserved, setting, headroom):
    reported = SIZES | {"reserved_percentage": reserved, "max_over_subscription_ratio": setting}
    assert capabilities.headroom_gb(reported) == headroom
