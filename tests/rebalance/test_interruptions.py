"""A run that is cut short, a move that fails, and the manual's recovery. No data may be lost."""

import re
import signal
from collections import Counter

import pytest
import rbd

from tests.support.volume_site import Site, reasons
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import rbd_backend
from tools.sandbox.processes import wait_until


@pytest.fixture(scope="module")
def running_site(running_cloud, running_ceph):
    ceph = running_ceph
    for pool in ("a", "a-data", "b"):
        ceph.add_pool(pool, quota_bytes=100 * GIB)
    # For the backend's client alone, as Ceph's guide has it, so `rbd` knows nothing of it.
    user = ceph.add_user("with-data-pool")
    ceph.command("config set", who=f"client.{user}", name="rbd_default_data_pool", value="a-data")
    backends = {"a": rbd_backend(ceph, "a", user), "b": rbd_backend(ceph, "b")}
    yield Site(running_cloud, ceph, backends)
    running_cloud.reset()
    ceph.remove_pools()


def locked(site):
    return [volume["id"] for volume in site.api.volumes() if volume["status"] == "maintenance"]


def names_in(site, pool):
    with site.ceph.client.open_ioctx(pool) as ioctx:
        return rbd.RBD().list(ioctx)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("from_a_file", [False, True])
def test_a_second_run_finishes_and_nothing_moves_twice(site, tmp_path, ending, from_a_file):
    ids = site.fill("a", *[10] * 6)
    earlier = site.volume_service.output()
    arguments = ["--apply", "--yes", "--parallel=1"]
    if from_a_file:
        (tmp_path / "plan").write_text(site.rebalance("-f", "json").stdout)
        arguments += ["--plan", tmp_path / "plan"]
    # Held still, so that the first move is under way for the whole of the first run's end.
    with site.volume_service.frozen():
        with site.start(*arguments) as first:
            [moving] = wait_until(lambda: locked(site), "a locked volume")
            first.send_signal(ending)
            if ending == signal.SIGINT:
                assert any("Ctrl-C again quits" in line for line in first.stderr)
                first.send_signal(ending)
            said = first.communicate(timeout=10)[1]
        if ending == signal.SIGINT:
            assert (first.returncode, f"Cinder is still moving {moving}" in said) == (130, True)
        second = site.start(*arguments)
        waiting = second.stderr.readline()
    with second:
        said = second.communicate(timeout=90)[1]
    assert (second.returncode, moving in waiting) == (0, True), waiting + said
    assert f"2 moved, {int(from_a_file)} skipped, 0 failed" in said
    assert Counter(map(site.where, ids)) == {"a": 3, "b": 3}
    assert site.volume_service.output()[len(earlier) :].count("Migrate volume completed") == 3


def test_after_one_ctrl_c_the_move_under_way_is_followed_to_its_end_and_no_other_starts(site):
    ids = site.fill("a", 1, 1, 1)
    with site.start("--drain=a", "--apply", "--yes", "--parallel=1") as run:
        with site.volume_service.frozen():
            [moving] = wait_until(lambda: locked(site), "a locked volume")
            run.send_signal(signal.SIGINT)
        said = run.communicate(timeout=60)[1]
    assert (run.returncode, f"Moved {moving} to" in said) == (130, True), said
    assert "1 moved, 0 skipped, 0 failed, 2 not started." in said
    assert Counter(map(site.where, ids)) == {"a": 2, "b": 1}


@pytest.mark.parametrize("source_is_gone", [False, True])
def test_when_cinder_volume_dies_it_stops_at_the_deadline_and_the_recovery_works(
    site, source_is_gone
):
    ceph = site.ceph
    [volume] = site.fill("a", 20, objects=200)
    [other] = site.fill("a", 1)
    source, copy = f"a/volume-{volume}", f"b/volume-{volume}"
    with site.start("--drain=a", "--apply", "--yes", "--parallel=1", "--move-timeout=8") as run:
        wait_until(lambda: names_in(site, "b"), "the copy to begin")
        site.volume_service.kill()
        said = run.communicate(timeout=30)[1]
    site.volume_service.start()
    assert run.returncode == 1
    assert f"stopped at volume {volume}. The move did not end in 8 s. The volume may stay" in said
    assert f"{source} or {copy}" in said
    assert "0 moved, 0 skipped, 1 failed, 1 not started." in said
    assert (locked(site), site.where(other)) == ([volume], "a")
    assert reasons(site.plan("--drain=a")) == {volume: "migrating"}

    # A dead client keeps its watch for 30 s, unless it is blocklisted.
    for watcher in re.findall(r"watcher=(\S+)", ceph.rbd("status", copy)):
        ceph.command("osd blocklist", blocklistop="add", addr=watcher)
    flags = ("--drain=a", "--exclude-volume", other, "--apply", "--yes", "--move-timeout=1")
    said = site.rebalance(*flags, status=1).stderr
    assert f"has left volume {volume} unfinished. It has two images, {source} and {copy}." in said
    if source_is_gone:
        # As if it had died a little later.
        ceph.rbd("rm", copy)
        ceph.rbd("cp", source, copy)
        ceph.rbd("rm", source)
        ceph.rbd("cp", "--data-pool", "a-data", copy, source)
        assert "data_pool: a-data" in ceph.rbd("info", source)
    site.api.act(volume, "os-reset_status", status="available", migration_status="none")
    assert reasons(site.plan("--drain=a")) == {volume: "two_images"}
    ceph.rbd("rm", copy)
    site.rebalance("--drain=a", "--apply", "--yes")
    assert site.where(volume) == site.where(other) == "b"


def test_it_stops_at_the_first_move_that_fails(site, tmp_path):
    ids = site.fill("a", 1, 1, 1)
    # Without its key, cinder-volume cannot open the destination. We have another.
    keyring = site.ceph.path / "client.admin.keyring"
    user = site.ceph.add_user("reader", "profile rbd-read-only")
    (conf := tmp_path / "conf").write_text(
        site.cloud.conf.read_text().replace("= admin", f"= {user}")
    )
    keyring.rename(hidden := keyring.with_suffix(".hidden"))
    try:
        flags = ("--config-file", conf, "--drain=a", "--parallel=1", "--apply", "--yes")
        said = site.rebalance(*flags, status=1).stderr
    finally:
        hidden.rename(keyring)
    assert "The move failed. The log of cinder-scheduler or cinder-volume says why." in said
    assert "0 moved, 0 skipped, 1 failed, 2 not started." in said
    assert (locked(site), set(map(site.where, ids))) == ([], {"a"})
