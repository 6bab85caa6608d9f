import contextlib
import re
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support.broker_tap import tap
from tests.support.commands import capability, cli, comes_to, only_line, show
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import (
    OUR_VOLUME_DRIVER,
    PLUGIN,
    STOCK_VOLUME_DRIVER,
    rbd_backend,
)
from tools.sandbox.processes import wait_until

ROOM_GIB = 16 * 1024 * 0.95


def provisioned(cloud):
    return capability(cloud, "provisioned_capacity_gb")


def ages(cloud):
    return capability(cloud, "capacity_report_age_seconds")


def threads_by_name(process):
    names = Counter()
    for thread in process.threads():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names[Path(f"/proc/{process.pid}/task/{thread.id}/comm").read_text().strip()] += 1
    return names


def test_frozen_osds_fail_a_scan_in_time(ceph, backend):
    with ceph.osds_frozen():
        started = time.monotonic()
        done = cli("scan", "--ceph-conf", ceph.conf, "--timeout", 5)
        assert time.monotonic() - started < 10
    assert "pool p: no answer from an OSD in 5 s" in only_line(done, 1)
    assert re.search(r"^Pool .*\np \* +- +- ", done.stdout, re.MULTILINE), done.stdout


def test_frozen_osds_leave_the_last_good_numbers_to_grow_old(cloud, ceph, backend):
    images.populate(ceph, ceph.add_pool("busy"), 5000)
    cloud.start_all(backend, ceph_timeout=3, sweep_interval=1, sweep_max_reads_per_second=9999)
    with ceph.osds_frozen(), tap(cloud) as reports:
        wait_until(lambda: ages(cloud)["p"] > 20, "the report to grow old")
        assert len(reports()) >= 3
        assert provisioned(cloud) == {"p": 100}
    assert cloud.api.create(1)["status"] == "available"
    comes_to(True, lambda: ages(cloud)["p"] < 5)
    assert provisioned(cloud) == {"p": 101}

    def pools_logged_with(words):
        # Pools that fail or recover together share a line.
        lines = re.findall(rf" pools? ([\w, ]+): {words}", cloud.reporter.output())
        return sorted(name for line in lines for name in line.split(", "))

    # The larger pool has recovered only once it has been read again.
    comes_to(["busy", "p"], lambda: pools_logged_with("recovered"))
    assert pools_logged_with("no answer") == ["busy", "p"]


def test_a_hung_pool_and_a_hung_cluster_hold_up_no_other(cloud, ceph, other_ceph, backend):
    images.populate(ceph, ceph.add_pool("hung", rule="apart"), 2000)
    backends = backend | {"hung": rbd_backend(ceph, "hung"), "far": rbd_backend(other_ceph, "a")}
    cloud.start_all(backends, ceph_timeout=2)
    worker, operations = cloud.reporter.family()[-1], ceph.osd_counters(1)["op"]
    threads, most_threads, oldest = threads_by_name(worker), Counter(), 0
    with ceph.osds[1].frozen(), other_ceph.osds_frozen(), other_ceph.monitor.frozen():
        images.create(ceph, "p", "meanwhile", GIB)
        while (now := ages(cloud))["hung"] < 30:
            most_threads, oldest = most_threads | threads_by_name(worker), max(oldest, now["p"])
            time.sleep(0.5)
        assert ages(cloud)["far"] > 25
        assert provisioned(cloud)["p"] == 101
    assert oldest < 10
    # librados names its threads. While a monitor is silent, one new login is tried at a time.
    added = most_threads - threads
    assert added["ms_dispatch"] <= 1
    assert added["capacity-report"] <= 8
    assert threads["ms_dispatch"] == 2
    assert ceph.osd_counters(1)["op"] - operations < 300
    comes_to(True, lambda: max(ages(cloud).values()) < 10, 60)


@pytest.mark.parametrize("daemon", ["monitor", "manager"])
def test_a_monitor_or_manager_that_is_down_at_the_start_or_later(cloud, ceph, backend, daemon):
    cloud.configure(backend, PLUGIN, ceph_timeout=3)
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends()
    with getattr(ceph, daemon).stopped():
        reporter = cloud.start_reporter()
        comes_to(1, lambda: reporter.complaints().count(daemon))
        assert provisioned(cloud)["p"] is None
    cloud.wait_for_reports()
    comes_to(1, lambda: reporter.output().count("recovered"), 60)

    with getattr(ceph, daemon).stopped():
        comes_to(2, lambda: reporter.complaints().count(daemon))
        assert capability(cloud, "storage_ratio")["p"] == pytest.approx(100 / ROOM_GIB, rel=1e-3)
    ceph.set_quota("p", 200 * GIB)
    comes_to({"p": 0.5}, lambda: capability(cloud, "own_ratio"), 90)
    comes_to(2, lambda: reporter.output().count("recovered"))
    assert cloud.api.create(1)["status"] == "available"


def test_a_pool_is_renamed_deleted_and_made_again(cloud, ceph, backend):
    def on_the_disks():
        return round(capability(cloud, "storage_ratio")["p"] * ROOM_GIB)

    images.create(ceph, ceph.add_pool("neighbour"), "image", 50 * GIB)
    cloud.start_all(backend)
    ceph.command("osd pool rename", srcpool="neighbour", destpool="renamed")
    explain = ("explain", "--config-file", cloud.conf, "--size", 1)
    comes_to(True, lambda: "+ renamed 0.003" in cli(*explain).stdout)
    assert on_the_disks() == 150
    ceph.remove_pool("renamed")
    comes_to(100, on_the_disks)

    ceph.remove_pool("p")
    seen = set()
    wait_until(lambda: seen.add(show(cloud)["p"]["committed_bytes"]) or None in seen, "the loss")
    assert seen <= {100 * GIB, None}
    images.create(ceph, ceph.add_pool("p"), "new", 7 * GIB)
    comes_to({"p": 7}, lambda: provisioned(cloud))
    assert cloud.api.create(1)["status"] == "available"


def test_a_rotated_key_is_taken_up_by_itself_and_a_stale_keyring_is_blamed(cloud, ceph, backend):
    user = ceph.add_user("rotated")
    cloud.start_all({"p": rbd_backend(ceph, "p", user)}, ceph_timeout=2)
    keyring = ceph.path / "client.rotated.keyring"

    def restart_the_monitor():
        ceph.monitor.kill()
        ceph.monitor.start()

    keyring.write_text(ceph.rotate_key(user))
    restart_the_monitor()
    ceph.set_quota("p", 200 * GIB)
    comes_to({"p": 0.5}, lambda: capability(cloud, "own_ratio"), 60)
    assert "the key is wrong" not in cloud.reporter.complaints()

    unsaved = ceph.rotate_key(user)
    restart_the_monitor()
    comes_to(True, lambda: "the key is wrong" in cloud.reporter.complaints(), 60)
    keyring.write_text(unsaved)
    ceph.set_quota("p", 400 * GIB)
    comes_to({"p": 0.25}, lambda: capability(cloud, "own_ratio"), 60)


def test_a_first_walk_that_hangs_past_every_timeout_holds_back_no_report(cloud, ceph, backend):
    ceph.add_pool("hung", rule="apart")
    with ceph.osds[1].frozen():
        cloud.start_all(backend, ceph_timeout=3600, watchdog_timeout=6)
        worker = cloud.reporter.family()[-1]
        assert provisioned(cloud) == {"p": 100}
        assert "pool hung: Ceph gave no answer in 3 s" in cloud.reporter.complaints()
        time.sleep(12)
        assert worker.is_running()
    comes_to(1, lambda: cloud.reporter.output().count("pool hung: recovered"))


@pytest.mark.parametrize("driver", [STOCK_VOLUME_DRIVER, OUR_VOLUME_DRIVER])
def test_after_a_failover_and_back_the_cluster_in_use_is_reported(
    cloud, ceph, other_ceph, driver, request
):
    images.create(ceph, ceph.add_pool("a"), "primary", 10 * GIB)
    images.create(other_ceph, "a", "secondary", 20 * GIB)
    request.addfinalizer(lambda: other_ceph.rbd("rm", "a/secondary"))
    device = f"backend_id:far,conf:{other_ceph.conf},user:admin"
    replicated = rbd_backend(ceph, "a", replication_device=device, volume_driver=driver)
    quick = {"backend_stats_polling_interval": 3, "periodic_interval": 3}
    cloud.configure({"a": replicated}, PLUGIN | quick)
    volume = cloud.start_volume()
    cloud.start_scheduler()
    if driver == STOCK_VOLUME_DRIVER:
        cloud.start_reporter()
    cloud.wait_for_reports()
    assert provisioned(cloud) == {"a": 10}

    def fail_over(target, committed_gib):
        host = {"host": f"{cloud.host}@a"}
        cloud.api.call("PUT", "/os-services/failover_host", host | {"backend_id": target})
        comes_to(target == "far", lambda: "far" in str(cloud.services("cinder-volume")))
        # Cinder disables a backend that has failed over.
        cloud.set_disabled("a", False)
        comes_to({"a": committed_gib}, lambda: provisioned(cloud))

    fail_over("far", 20)
    volume.kill()
    volume.start()
    fail_over("default", 10)
