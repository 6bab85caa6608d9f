"""No move fills its destination, whatever has changed since the plan and whoever else copies."""

import json
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.crowd import Crowd
from tests.support.volume_site import MIB, Site, between, left, watching_quota
from tools.sandbox.cloud import rbd_backend

APPLY = ("--apply", "--yes")


@pytest.fixture(scope="module")
def running_site(running_cloud, running_ceph):
    ceph = running_ceph
    backends = {
        "a": rbd_backend(ceph, ceph.add_pool("a"), rbd_max_clone_depth=0),
        "b": rbd_backend(ceph, ceph.add_pool("b")),
        # So that only the written data, and never CapacityFilter, stops a move.
        "tight": rbd_backend(ceph, ceph.add_pool("tight"), max_over_subscription_ratio=100_000),
    }
    yield Site(running_cloud, ceph, backends)
    running_cloud.reset()
    ceph.remove_pools()


@pytest.fixture
def tight(site):
    """Sets the quota of the only backend that takes volumes."""
    with site.only("tight"):
        yield lambda mib: site.ceph.set_quota("tight", mib * MIB)


def fill(site, backend, count, mib):
    ids = site.fill(backend, *[1] * count, objects=mib // 4, mib_in_each=4)
    close_the_sources(site)
    return ids


def close_the_sources(site):
    """`Site.fill` opens every backend again."""
    site.sql("UPDATE cinder.services SET disabled = host REGEXP '@(a|b)$'")


def test_a_volume_that_was_written_after_the_plan_is_skipped(site, tight, tmp_path):
    tight(470)
    [volume] = fill(site, "a", 1, 8)
    saved = site.save_plan(tmp_path / "plan", "--drain=a")
    site.rewrite(volume, 1000)
    with watching_quota(site, "tight"):
        said = site.rebalance(*APPLY, "--plan", saved, status=1).stderr
    figures = r"its quota: it can take 399\.\d MiB more, and this move copies up to 100\d\.0 MiB"
    assert re.search(f"Skipped {volume}. .*{figures}", said), said


def test_a_quota_is_judged_by_what_ceph_counts_against_it(site, tight):
    tight(470)
    with site.ceph.client.open_ioctx("tight") as ioctx:
        for number in range(90):
            ioctx.write(f"sparse-{number}", b"x", 4 * MIB - 1)
        try:
            [volume] = fill(site, "a", 1, 100)
            site.ceph.wait_for_stored("tight", 1)
            time.sleep(3)
            assert "it can take 39.5 MiB more" in left(site.plan("--drain=a"))[volume]
        finally:
            for number in range(90):
                ioctx.remove_object(f"sparse-{number}")


def test_of_one_run_s_parallel_moves_only_the_one_that_fits_is_made(site, tight, tmp_path):
    tight(700)
    ids = fill(site, "a", 2, 8)
    saved = site.save_plan(tmp_path / "plan", "--drain=a")
    for volume in ids:
        site.rewrite(volume, 320)
    with watching_quota(site, "tight"):
        said = site.rebalance(*APPLY, "--plan", saved, "--parallel=2", status=1).stderr
    assert "Waiting to move" in said
    assert "1 moved, 1 skipped, 0 failed" in said


def test_of_two_runs_that_start_together_only_one_makes_its_move(site, tight):
    tight(700)
    ids = [*fill(site, "a", 1, 320), *fill(site, "b", 1, 320)]
    with watching_quota(site, "tight"):
        runs = [site.start(f"--drain={name}", *APPLY) for name in "ab"]
        said = [run.communicate(timeout=120)[1] for run in runs]
    assert sorted(run.returncode for run in runs) == [0, 1], said
    assert list(map(site.where, ids)).count("tight") == 1


@pytest.mark.parametrize(("mib", "moved"), [(300, 0), (228, 2)])
def test_two_hosts_that_send_their_moves_at_one_moment_never_fill_the_pool(
    site, tight, plant, mib, moved
):
    tight(470)
    ids, both = [*fill(site, "a", 1, mib), *fill(site, "b", 1, mib)], threading.Barrier(2)
    # As on two hosts, neither sees the other's turn.
    plant("import os; from capacity_reporter.moving import turn; turn._NAME += str(os.getpid())")

    def together(method, _path):
        if method == "POST":
            both.wait(60)

    with watching_quota(site, "tight"), between(site, together) as login:
        runs = [site.start(f"--drain={name}", *APPLY, login=login) for name in "ab"]
        said = ["".join(run.communicate(timeout=120)) for run in runs]
    assert list(map(site.where, ids)).count("tight") == moved, said
    assert all("if a run on another host" in each for each in said) == (not moved)


def test_a_migration_that_someone_starts_during_the_check_is_counted(site, tight):
    tight(700)
    [ours], [theirs], started = fill(site, "a", 1, 320), fill(site, "b", 1, 320), []

    def migrate_theirs(_method, path):
        # The check has made its listings by now.
        if path.endswith(ours) and not started:
            request = {"os-migrate_volume": {"host": f"{site.cloud.host}@tight#RBD"}}
            started.append(site.api.call("POST", f"/volumes/{theirs}/action", request))

    with watching_quota(site, "tight"), between(site, migrate_theirs) as login:
        site.rebalance("--drain=a", *APPLY, login=login, status=1)
    assert (site.where(ours), site.where(theirs)) == ("a", "tight")


def test_a_saved_drain_stops_at_its_target_after_the_destination_has_grown(site, tight, tmp_path):
    tight(10 * 1024)
    ids = fill(site, "a", 4, 4)
    saved = site.save_plan(tmp_path / "plan", "--drain=a", "--target-ratio=0.5")
    assert len(json.loads(saved.read_text())["moves"]) == 4
    site.fill("tight", 3)
    close_the_sources(site)
    said = site.rebalance(*APPLY, "--plan", saved, status=1).stderr
    assert "would pass the target ratio of 0.5: this move takes it from 0.50 to 0.60" in said
    assert list(map(site.where, ids)).count("tight") == 2


def test_a_saved_plan_keeps_to_its_max_bytes(site, tight, tmp_path):
    tight(10 * 1024)
    [volume] = fill(site, "a", 1, 8)
    saved = site.save_plan(tmp_path / "plan", "--drain=a", "--max-bytes=50M")
    site.rewrite(volume, 100)
    said = site.rebalance(*APPLY, "--plan", saved, status=1).stderr
    assert "--max-bytes allows 50.0 MiB more" in said


@pytest.mark.parametrize("seed", [3, 4])
def test_two_drains_into_a_tight_pool_harm_nothing_while_users_work(site, tight, seed):
    tight(500)
    ids = [*fill(site, "a", 8, 48), *fill(site, "b", 8, 48)]
    site.sql("UPDATE cinder.services SET disabled = 0")
    # A clone then takes some seconds, as a large one does in production.
    site.ceph.rbd("config", "pool", "set", "a", "rbd_qos_write_bps_limit", 16 * MIB)
    crowd = Crowd(site, random.Random(seed), ids, most_writes_in_tight=12)

    def drain(name, other):
        said, is_last = "", False
        while not is_last:
            # One run starts after the users have left, to fill the pool however quick they were.
            is_last = crowd.has_left.is_set()
            flags = (f"--drain={name}", f"--drain={other}", "--parallel=3", "--move-timeout=45")
            with site.start(*flags, *APPLY) as run:
                said += run.communicate(timeout=600)[1]
        return said

    try:
        with watching_quota(site, "tight") as used, ThreadPoolExecutor(2) as executor:
            drains = [executor.submit(drain, *names) for names in ("ab", "ba")]
            # Until then, the backend whose clones are plain copies must give nothing up.
            disable = "UPDATE cinder.services SET disabled = host LIKE '%@a'"
            threading.Timer(15, site.sql, [disable]).start()
            crowd.work(users=3, steps=35)
            said = "".join(each.result() for each in drains)
    finally:
        site.ceph.rbd("config", "pool", "remove", "a", "rbd_qos_write_bps_limit")
    print(said, crowd.done, f"most used: {max(used) / MIB:.0f} MiB")
    assert "Traceback" not in said
    assert set(crowd.done) == {"create", "clone", "write", "extend", "snapshot", "delete"}
    assert said.count("Moved ") >= 4
    assert max(used) > 300 * MIB
    assert "suspect" not in said
    assert {site.api.settled(id_)["status"] for id_ in site.checksums} == {"available"}
