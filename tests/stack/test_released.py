"""This release beside the last one, in each pairing of reporter, plugin and commands."""

import pytest

from tests.support.commands import assert_equal_to_ceph, capability, cli, show, statuses
from tools.sandbox import images, released
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import PLUGIN, rbd_backend


@pytest.mark.parametrize("old", ["reporter", "scheduler"])
def test_old_and_new_work_together(cloud, ceph, old, tmp_path, monkeypatch):
    python_path = released.python_path(tmp_path)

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
    assert "Placed volume" in scheduler.output()

    for is_old in (True, False):
        held = run(lambda: show(cloud), is_old)["p"]
        assert (held["committed_bytes"], held["writable_bytes"] > 0) == (765 * GIB, True)
        explained = run(lambda: cli("explain", "--config-file", cloud.conf, "--size", 1), is_old)
        assert explained.stdout.startswith(f"1. {cloud.host}@p, pool p: 0.049")
        checked = run(lambda: cli("check", "--config-file", cloud.conf, "-f", "json"), is_old)
        assert statuses(checked) == {"success"}
