"""Installed as an operator would, away from the checkout."""

import importlib.metadata
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import assert_equal_to_ceph, by_name, cli, only_line
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import PLUGIN, rbd_backend
from tools.sandbox.processes import run


def environment(path, *requirements):
    run(sys.executable, "-m", "venv", path)
    run(path / "bin/pip", "install", "--no-compile", *requirements)
    return path / "bin"


def installed_files(bin_):
    listing = run(bin_ / "pip", "show", "--files", "capacity-reporter").split("Files:")[1]
    return {name for name in listing.split() if ".dist-info" not in name}


@pytest.mark.slow
def test_a_wheel_beside_cinder_and_a_git_url_alone_run_the_main_job(cloud, ceph, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(".", source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in ("init", "add .", "commit -m source"):
        run(*git, *command.split())
    alone = environment(tmp_path / "alone", f"git+file://{source}")
    run(alone / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)

    cinder = f"cinder=={importlib.metadata.version('cinder')}"
    beside_cinder = environment(tmp_path / "cinder", cinder, "pymysql")
    before = set(run(beside_cinder / "pip", "freeze", "--all").splitlines())
    run(beside_cinder / "pip", "install", "--no-compile", *tmp_path.glob("*.whl"))
    assert before < set(run(beside_cinder / "pip", "freeze", "--all").splitlines())
    assert installed_files(beside_cinder) == installed_files(alone)
    tops = {Path(name).parts[0] for name in installed_files(alone)}
    assert tops == {"..", "capacity_reporter", "capacity_reporter_rbd"}

    images.create(ceph, ceph.add_pool("p"), "outside", 5 * GIB)
    cloud.configure({"p": rbd_backend(ceph, "p")}, PLUGIN)
    cloud.start_volume()
    for bin_ in (alone, beside_cinder):
        for command in ("scan", "serve"):
            done = cli(command, "--config-file", cloud.conf, program=bin_ / "capacity-reporter")
            assert "install python3-rados and python3-rbd" in only_line(done, 1)
    run(alone / "python", "tools/link_bindings.py")
    with cloud.programs_from(beside_cinder):
        cloud.start_scheduler()
    with cloud.programs_from(alone):
        cloud.start_reporter()
    cloud.wait_for_reports()
    assert cloud.api.create(2)["status"] == "available"
    assert_equal_to_ceph(cloud, ceph, {"p": "p"})

    run(beside_cinder / "python", "tools/link_bindings.py")
    scan = ("scan", "--config-file", cloud.conf, "-f", "json")
    done = cli(*scan, program=beside_cinder / "capacity-reporter")
    assert by_name(done, "pools")["p"]["committed_bytes"] == 7 * GIB
