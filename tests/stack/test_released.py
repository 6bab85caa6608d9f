"""This release beside each earlier one, in each pairing of reporter, plugin and commands."""

import json

import pytest
from cinder import objects

from tests.looking import assert_equal_to_ceph, capability, cli, show
from tests.unit.builders import Reporter, Scheduler, World, location
from tools.sandbox import images, released
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import PLUGIN, rbd_backend


@pytest.mark.parametrize("commit", ["d609ac1", pytest.param("b3588aa", marks=pytest.mark.slow)])
@pytest.mark.parametrize("old", ["reporter", "scheduler"])
def test_old_and_new_work_together(cloud, ceph, old, commit, tmp_path, monkeypatch):
    monkeypatch.setattr(released, "COMMIT", commit)
    python_path, is_first = released.python_path(tmp_path), commit == "b3588aa"

    def run(action, is_old):
        with monkeypatch.context() as patch:
            if is_old:
                patch.setenv("PYTHONPATH", python_path)
            return action()

    images.create(ceph, ceph.add_pool("p"), "outside", 760 * GIB)
    cloud.configure({"p": rbd_backend(ceph, "p")}, PLUGIN)
    cloud.start_volume()
    run(cloud.start_reporter, old == "reporter")
    scheduler = run(cloud.start_scheduler, old == "scheduler")
    cloud.wait_for_reports()
    assert capability(cloud, "storage_ratio")["p"] == pytest.approx(760 / (16 * 1024 * 0.95), 1e-4)
    assert cloud.api.create(5)["status"] == "available"
    assert_equal_to_ceph(cloud, ceph, {"p": "p"})
    assert ("Placed volume" in scheduler.output()) == (old == "reporter" or not is_first)

    for is_old in (True, False):
        held = run(lambda: show(cloud), is_old)["p"]
        assert (held["committed_bytes"], "writable_bytes" in held) == (765 * GIB, not is_old)
        # It takes both a new reporter and a new plugin, and is never guessed.
        assert held.get("writable_bytes") is None
        explained = run(lambda: cli("explain", "--config-file", cloud.conf, "--size", 1), is_old)
        assert explained.stdout.startswith(f"1. {cloud.host}@p, pool p: 0.049")
        checked = run(lambda: cli("check", "--config-file", cloud.conf, "-f", "json"), is_old)
        assert {row["status"] for row in json.loads(checked.stdout)["checks"]} == {"success"}
    assert f"{'plugin' if old == 'scheduler' else old} before 0.3.0" in checked.stdout


def test_an_answer_can_still_be_made_from_views_and_a_ledger_alone():
    objects.register_all()
    from cinder.scheduler.host_manager import PoolState

    from capacity_reporter.scheduler import inspection
    from capacity_reporter.scheduler.pool_view import PoolView

    world = World()
    world.images["a"]["image"] = 512 * GIB
    scheduler, views = Scheduler(world), []
    scheduler.receive(Reporter(world).report())
    for pool in ("a", "b"):
        state = PoolState(f"host@{pool}", None, {}, "RBD")
        views.append(PoolView(state, location(pool), scheduler.standing(pool), set()))
    answer = inspection.answer(views, scheduler.ledger, {"size_gb": 512})
    found = [(row["name"], row["rank"], row["own_ratio_after"]) for row in answer["backends"]]
    assert found == [("host@b#RBD", 1, 0.25), ("host@a#RBD", 2, 1.0)]
