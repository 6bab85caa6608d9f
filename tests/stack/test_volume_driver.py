"""Reporting from inside cinder-volume."""

import sys

import pytest

from tests.support.commands import assert_equal_to_ceph, capability, comes_to
from tools.sandbox import images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import OUR_VOLUME_DRIVER, PLUGIN, rbd_backend
from tools.sandbox.processes import run, wait_until

POOLS = {"a": "a", "b": "b"}
QUICK = {"backend_stats_polling_interval": 3, "periodic_interval": 3, "report_interval": 1}


def backends(ceph, **options):
    return {
        name: rbd_backend(
            ceph,
            ceph.add_pool(name, quota_bytes=200 * TIB),
            volume_driver=OUR_VOLUME_DRIVER,
            volume_backend_name=name,
            **options,
        )
        for name in POOLS
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "threads",
    [pytest.param(False, marks=pytest.mark.every_release), True],
    ids=["eventlet", "threads"],
)
def test_a_stock_scheduler_gets_the_true_total_through_every_operation(cloud, ceph, threads):
    cloud.configure(backends(ceph), QUICK)
    outside = images.populate(ceph, "a", 3000) // GIB
    cloud.start_volume(threads)
    cloud.start_scheduler()
    cloud.wait_for_backends("virtual_usage_ratio")

    def assert_totals(a, b):
        comes_to({"a": outside + a, "b": b}, lambda: capability(cloud, "provisioned_capacity_gb"))

    assert_totals(0, 0)
    assert capability(cloud, "own_ratio")["a"] == outside / (200 * 1024)
    volume = cloud.api.create(2)["id"]
    assert cloud.api.act(volume, "os-extend", new_size=4)["size"] == 4
    moved = cloud.api.act(volume, "os-migrate_volume", host=f"{cloud.host}@a#a")
    assert (moved["migration_status"], backend_of(moved)) == ("success", "a")
    assert_totals(4, 0)
    clone = cloud.api.create(8, source_volid=volume)
    assert clone["status"] == cloud.api.snapshot(volume)["status"] == "available"
    assert_totals(12, 0)
    cloud.api.delete(clone["id"])
    assert_totals(4, 0)
    cloud.api.delete(volume)
    # Cinder keeps the image of a volume that was once cloned, so it still counts.
    assert ceph.rbd("ls", "a").count(f"volume-{volume}.deleted") == 1
    for command in ("snap unprotect {0}@volume-{1}.clone_snap", "snap purge {0}", "rm {0}"):
        assert_totals(4, 0)
        ceph.rbd(*command.format(f"a/volume-{volume}.deleted", clone["id"]).split())
    assert_totals(0, 0)


@pytest.mark.slow
def test_a_goodness_function_can_use_the_ratios_and_the_slow_count_is_never_made(cloud, ceph):
    # The fuller pool wins, which no stock weigher would choose.
    options = {
        "goodness_function": "1000 * capabilities.own_ratio",
        "rbd_exclusive_cinder_pool": False,
    }
    cloud.configure(
        backends(ceph, **options), QUICK | {"scheduler_default_weighers": "GoodnessWeigher"}
    )
    images.create(ceph, "a", "outside", 10 * TIB)
    with ceph.osds_frozen():
        cloud.start_volume()
        cloud.start_scheduler()
        cloud.wait_for_backends()
        assert capability(cloud, "provisioned_capacity_gb") == {"a": None, "b": None}
    cloud.wait_for_backends("own_ratio")
    assert [backend_of(cloud.api.create(1)) for _ in range(3)] == ["a"] * 3


@pytest.mark.slow
def test_the_plugin_counts_once_with_the_service_too_and_heartbeats_outlast_a_freeze(cloud, ceph):
    # With such a sweep, the pool is always in the middle of a walk.
    cloud.configure(
        backends(ceph), PLUGIN | QUICK, sweep_interval=1, sweep_max_reads_per_second=9999
    )
    images.create(ceph, "a", "outside", 100 * GIB)
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends("pending_capacity_gb")
    assert backend_of(cloud.api.create(10)) == "b"
    assert_equal_to_ceph(cloud, ceph, POOLS)
    reporter = cloud.start_reporter()
    comes_to(True, lambda: "Reporting on" in reporter.output())
    for _ in range(3):
        cloud.api.create(10)
    assert_equal_to_ceph(cloud, ceph, POOLS)

    def heartbeats():
        return {s["host"]: s["updated_at"] for s in cloud.services("cinder-volume")}

    total = images.populate(ceph, "a", 10_000) // GIB + 100
    comes_to(total, lambda: capability(cloud, "provisioned_capacity_gb")["a"])
    with ceph.osds_frozen():
        for _ in range(4):
            last = heartbeats()
            wait_until(lambda last=last: not heartbeats().items() & last.items(), "heartbeats", 8)
        assert capability(cloud, "provisioned_capacity_gb")["a"] == total


def test_the_driver_is_imported_and_runs_on_threads_without_eventlet():
    # Cinder itself still imports eventlet, so it goes first.
    script = """
import sys
from cinder import objects
objects.register_all()
from cinder.volume.drivers import rbd
sys.modules.update({name: None for name in sys.modules if name.startswith("eventlet")})
from capacity_reporter_rbd import cinder_driver
print(cinder_driver._offload().__name__)
"""
    assert run(sys.executable, "-c", script) == "call_directly\n"
