"""Whatever part of the product is running or enabled, volumes are created."""

import pytest

from tools.sandbox.api import backend_of
from tools.sandbox.ceph import TIB
from tools.sandbox.cloud import OUR_DRIVER, OUR_FILTER, OUR_WEIGHER, PLUGIN, rbd_backend
from tools.sandbox.monitor import get
from tools.sandbox.processes import free_port, is_listening


@pytest.fixture(scope="module")
def cloud(running_cloud, running_ceph):
    quotas = {"small": TIB, "large": 2 * TIB}
    pools = [running_ceph.add_pool(name, quota_bytes=quota) for name, quota in quotas.items()]
    running_cloud.configure({pool: rbd_backend(running_ceph, pool) for pool in pools})
    running_cloud.start_volume()
    yield running_cloud
    running_cloud.reset()
    running_ceph.remove_pools()


@pytest.mark.parametrize(
    ("options", "reporter_runs"),
    [
        ({}, True),
        (OUR_DRIVER, True),
        (OUR_WEIGHER | OUR_FILTER, True),
        (PLUGIN | OUR_FILTER, False),
    ],
    ids=["stock scheduler", "driver only", "weigher only", "no reporter"],
)
def test_a_volume_goes_where_cinder_would_put_it(cloud, request, options, reporter_runs):
    if reporter_runs:
        request.addfinalizer(cloud.start_reporter().kill)
    scheduler = cloud.start_scheduler(options)
    request.addfinalizer(scheduler.kill)
    cloud.wait_for_backends("virtual_usage_ratio" if options == OUR_DRIVER else "location_info")
    volume = cloud.api.create(1)
    assert (volume["status"], backend_of(volume)) == ("available", "large")
    assert "capacity_reporter" not in scheduler.complaints()


def test_the_reporter_s_metric_shows_a_scheduler_that_has_no_fresh_report(cloud, request):
    scheduler = cloud.start_scheduler(PLUGIN)
    request.addfinalizer(scheduler.kill)
    cloud.wait_for_backends()
    port, lost = free_port(), {"small": {"rbd_pool": "missing"}}
    reporter = cloud.start_reporter(backends=lost, metrics_port=port)
    request.addfinalizer(reporter.kill)
    line = f'scheduler_fallback_backends{{scheduler="{cloud.host}"}} 1.0'
    reporter.wait_until(lambda: is_listening(port) and line in get(port, "/metrics").text, 200)
