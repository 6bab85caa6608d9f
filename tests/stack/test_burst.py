import pytest

from tests.support.commands import assert_equal_to_ceph, capability, comes_to
from tools.sandbox import burst
from tools.sandbox.cloud import PLUGIN

BACKENDS = {pool: pool for pool in burst.QUOTAS}


@pytest.mark.parametrize(
    "threads",
    [pytest.param(False, marks=[pytest.mark.every_release, pytest.mark.slow]), True],
    ids=["eventlet", "threads"],
)
def test_a_burst_is_balanced_and_ends_equal_to_ceph(cloud, ceph, threads):
    cloud.configure(burst.quota_pools(ceph), PLUGIN)
    cloud.start_volume()
    cloud.start_reporter()
    scheduler = cloud.start_scheduler(threads=threads)
    cloud.wait_for_reports()

    assert burst.run(cloud.api) == []
    assert burst.spread(burst.promised_over_quota(ceph)) <= 0.10
    assert_equal_to_ceph(cloud, ceph, BACKENDS)

    before = capability(cloud, "provisioned_capacity_gb")["small"]
    ceph.rbd("create", "small/outside", "--size", "50G")
    comes_to(before + 50, lambda: capability(cloud, "provisioned_capacity_gb")["small"], 10)
    assert "capacity_reporter" not in scheduler.complaints()


@pytest.mark.slow
def test_three_schedulers_keep_the_balance_with_the_reporter_paused(cloud, ceph):
    cloud.configure(burst.quota_pools(ceph), PLUGIN)
    cloud.start_volume()
    reporter = cloud.start_reporter()
    for number in range(3):
        cloud.start_scheduler({"host": f"{cloud.host}-scheduler{number}"})
    cloud.wait_for_schedulers(3)

    with reporter.frozen():
        assert burst.run(cloud.api) == []
    assert burst.spread(burst.promised_over_quota(ceph)) <= 0.15
    assert_equal_to_ceph(cloud, ceph, BACKENDS, schedulers=6)
