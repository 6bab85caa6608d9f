"""libvirt and the services that attach volumes leave nothing on this host."""

import os
import subprocess
import sys
import uuid
from pathlib import Path

import psutil

from tests.support.commands import comes_to
from tools.sandbox.openstack.isolation import Host
from tools.sandbox.processes import run

# Its child leaves the family, as QEMU does.
PARENT = """
import time
from tools.sandbox.openstack.isolation import Host
from tools.sandbox.processes import Sandbox
sandbox = Sandbox()
host = Host(sandbox.directory("host"), "compute")
sandbox.spawn("daemon", *host.command("sh", "-c", "setsid -f sleep 601; exec sleep 600"))
time.sleep(600)
"""


def test_what_a_program_writes_to_the_system_stays_in_its_directory(tmp_path):
    host, name = Host(tmp_path, "compute"), str(uuid.uuid4())
    files = [f"{place}/{name}" for place in ("etc/ceph", "run", "var/cache", "var/lib", "var/log")]
    run(*host.command("touch", *(f"/{file}" for file in files)))
    assert [file for file in files if (tmp_path / file).exists()] == files
    assert [file for file in files if Path("/", file).exists()] == []
    assert run(*host.command("sh", "-c", "test -w /etc || hostname")) == "compute\n"


def test_daemons_end_when_the_program_that_started_them_is_killed(tmp_path):
    def sleepers():
        found = psutil.process_iter(["name", "cwd"])
        return sum(p.info["name"] == "sleep" and str(tmp_path) in str(p.info["cwd"]) for p in found)

    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", PARENT], env=environment) as parent:
        try:
            comes_to(2, sleepers)
        finally:
            parent.kill()
    comes_to(0, sleepers)
