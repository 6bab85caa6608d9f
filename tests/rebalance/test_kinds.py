"""Each kind of move, on backends that are in a Cinder cluster, with the plugin and the reporter."""

import contextlib
import os
import pty
import subprocess

import pytest

from tests.support.commands import assert_equal_to_ceph, scan
from tests.support.volume_site import Site, environment, ratios, reasons
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import BIN, OUR_FILTER, PLUGIN, rbd_backend


@pytest.fixture(scope="module")
def running_site(running_cloud, running_ceph, other_ceph):
    ceph = running_ceph
    for pool in ("a", "headers", "data"):
        ceph.add_pool(pool, quota_bytes=100 * GIB)
    ceph.rbd("config", "pool", "set", "headers", "rbd_default_data_pool", "data")
    backends = {
        "a": rbd_backend(ceph, "a"),
        "twin": rbd_backend(ceph, "a"),
        "split": rbd_backend(ceph, "headers"),
        "remote": rbd_backend(other_ceph, "a"),
    }
    defaults = PLUGIN | OUR_FILTER | {"cluster": "pair", "volume_name_template": "disk-%s"}
    site = Site(running_cloud, ceph, backends, defaults)
    running_cloud.start_reporter()
    running_cloud.wait_for_reports()
    yield site
    running_cloud.reset()
    ceph.remove_pools()


def test_a_move_to_a_backend_with_a_data_pool_comes_out_as_planned(site):
    ids = site.fill("a", 20, 20, 20, 20)
    plan = site.plan("--apply", "--yes")
    assert sorted(map(site.where, ids)) == ["a", "a", "split", "split"]
    assert {move["destination"] for move in plan["moves"]} == {"pair@split#RBD"}
    plan["pools"] = [pool for pool in plan["pools"] if pool["fsid"] == site.ceph.fsid]
    after = {name: pool["virtual_usage_ratio"] for name, pool in scan(site.ceph).items()}
    assert after == pytest.approx(ratios(plan, "after"), abs=1e-4)
    assert after["a"] == after["data"] == 0.4
    assert_equal_to_ceph(site.cloud, site.ceph, {"a": "a", "split": "headers"})
    assert site.plan()["moves"] == []


def test_a_drain_to_a_backend_on_the_same_pool_copies_nothing_and_shows_its_progress(site):
    [volume] = site.fill("a", 5)
    with site.image(volume) as image:
        image_id = image.id()
    ours, terminal = pty.openpty()
    command = [BIN / "capacity-reporter", "rebalance", "--config-file", site.cloud.conf]
    env = environment(site.api.login | {"TERM": "xterm"})
    shown = b""
    command += ["--drain=a", "--apply", "--yes"]
    with subprocess.Popen(command, env=env, stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        # Reading fails once the command has closed the other end.
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while chunk := screen.read(2**16):
                shown += chunk
    assert process.returncode == 0
    assert b"copies up to 0 B" in shown
    assert b"1 of 1 move" in shown
    with site.image(volume) as image:
        assert (site.where(volume), image.id()) == ("twin", image_id)


def test_for_another_cluster_it_only_prints_the_command_and_without_nova_none_if_attached(site):
    attached, detached = site.fill("a", 5, 5)
    site.api.act(attached, "os-attach", host_name="guest", mountpoint="/dev/vdb")
    with site.only("remote"):
        assert reasons(site.plan("--drain=a")) == {attached: "attached", detached: "other_cluster"}
        flags = ("--drain=a", "--attached", "--between-clusters")
        assert reasons(site.plan(*flags)) == {attached: "nova_unknown"}
        done = site.rebalance(*flags, "--apply", "--yes", status=1)
    host = f"{site.cloud.host}@remote#RBD"
    assert f"\nopenstack volume migrate --lock-volume --host '{host}' {detached}\n" in done.stdout
    assert site.api.settled(detached)["migration_status"] is None
    assert "copies up to 5.0 GiB" in done.stdout
    assert "going on without the compute service" in done.stderr


def test_a_backend_that_is_down_is_not_chosen(site):
    ids = site.fill("a", 50, 50)
    with site.volume_service.frozen():
        site.sql("UPDATE cinder.services SET updated_at = '2020-01-01' WHERE host LIKE '%@split'")
        plan = site.plan()
    assert plan["closed_backends"] == [{"name": "pair@split", "explanation": "It is down."}]
    assert (plan["moves"], set(reasons(plan))) == ([], set(ids))
