import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.broker_tap import tap
from tests.support.commands import assert_equal_to_ceph, capability, comes_to
from tools.sandbox import burst, images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import PLUGIN
from tools.sandbox.processes import free_port, is_listening, wait_until


def assert_reports_flow(cloud, ceph):
    images.create(ceph, "p", "later", GIB)
    comes_to({"p": 101}, lambda: capability(cloud, "provisioned_capacity_gb"), 30)


def test_a_killed_worker_is_replaced(cloud, ceph, backend):
    cloud.start_all(backend)
    cloud.reporter.family()[-1].kill()
    assert_reports_flow(cloud, ceph)


def test_a_worker_that_hangs_inside_librados_is_replaced(cloud, ceph, backend):
    cloud.start_all(backend, ceph_timeout=3600, watchdog_timeout=5)
    worker = cloud.reporter.family()[-1]
    with ceph.osds_frozen():
        comes_to(True, lambda: f"Worker {worker.pid} has been stuck" in cloud.reporter.output())
    assert_reports_flow(cloud, ceph)
    assert not worker.is_running()


def test_a_worker_whose_interpreter_stands_still_is_replaced(cloud, ceph, backend):
    cloud.start_all(backend, watchdog_timeout=5)
    cloud.reporter.family()[-1].suspend()
    assert_reports_flow(cloud, ceph)


@pytest.mark.parametrize("osds", ["answering", "frozen"])
def test_sigterm_in_the_middle_of_a_walk(cloud, ceph, backend, osds):
    images.populate(ceph, "p", 40_000)
    cloud.configure(backend)
    before = ceph.osd_counters()["op"]
    with tap(cloud) as reports:
        reporter = cloud.start_reporter()
        wait_until(lambda: ceph.osd_counters()["op"] > before + 1000, "the walk")
        with ceph.osds_frozen() if osds == "frozen" else contextlib.nullcontext():
            family = reporter.family()
            reporter.process.terminate()
            assert reporter.process.wait(timeout=5) == 0
        assert reports() == []
    assert not any(process.is_running() for process in family)
    assert ceph.osd_counters()["op"] - before < 40_000


def test_an_upgrade_during_a_burst_leaves_no_gap(cloud, ceph):
    backends = burst.quota_pools(ceph)
    images.populate(ceph, ceph.add_pool("neighbour", rule="apart"), 10_000)
    metrics_port = free_port()
    cloud.start_all(backends, PLUGIN, metrics_port=metrics_port)
    old, ages, heard = cloud.reporter, [], []
    with tap(cloud) as reports, ThreadPoolExecutor(1) as client:
        failed = client.submit(burst.run, cloud.api)
        cloud.start_reporter()
        stopped_at = None
        while not (stopped_at and failed.done() and time.monotonic() > stopped_at + 15):
            heard += reports()
            if old.running and not stopped_at and len({m.sender for m in heard}) == 2:
                assert not failed.done()
                old.process.terminate()
                stopped_at = time.monotonic()
            ages += capability(cloud, "capacity_report_age_seconds").values()
            time.sleep(0.3)
    assert (failed.result(), old.process.wait()) == ([], 0)
    assert max(ages) < 20
    assert all(10_000 in [c.image_count for c in m.report.counts.values()] for m in heard)
    assert burst.spread(burst.promised_over_quota(ceph)) <= 0.10
    assert_equal_to_ceph(cloud, ceph, {pool: pool for pool in burst.QUOTAS})
    assert is_listening(metrics_port)


@pytest.fixture
def cpu_limit():
    """A cgroup of the test's own, allowed a fiftieth of a core. Only root can make one."""
    root = Path("/sys/fs/cgroup")
    is_v2 = (root / "cgroup.controllers").exists()
    group = (root if is_v2 else root / "cpu") / f"capacity-reporter-test-{os.getpid()}"
    group.mkdir()
    (group / ("cpu.max" if is_v2 else "cpu.cfs_quota_us")).write_text("2000")
    yield group
    group.rmdir()


def test_a_cpu_limit_that_makes_reports_late_is_named(cpu_limit, cloud, ceph, backend):
    cloud.start_all(backend)
    (cpu_limit / "cgroup.procs").write_text(str(cloud.reporter.family()[-1].pid))
    time.sleep(12)
    assert "CPU limit" not in cloud.reporter.complaints()
    images.populate(ceph, "p", 40_000)
    comes_to(1, lambda: cloud.reporter.complaints().count("raise CPUQuota"), 90)
