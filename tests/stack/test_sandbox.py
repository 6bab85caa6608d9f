import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.commands import comes_to
from tools.sandbox.processes import wait_until


def start_demo(tmp_path, **environment):
    # A shell starts its background jobs, as these tests may be, with Ctrl-C ignored.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "tools.demo_run"]
    environment = os.environ | {"TMPDIR": str(tmp_path)} | environment
    return psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def processes_in(path):
    return [
        p.info["name"]
        for p in psutil.process_iter(["name", "cwd"])
        if str(path) in str(p.info["cwd"])
    ]


@pytest.fixture
def private(tmp_path_factory):
    """With a short name, as it will hold sockets."""
    return tmp_path_factory.mktemp("s")


def test_ctrl_c_leaves_nothing(private):
    demo = start_demo(private)
    wait_until(lambda: "beam.smp" in processes_in(private), "the broker")
    demo.send_signal(signal.SIGINT)
    assert (demo.communicate()[1], demo.returncode) == (b"", 130)
    comes_to([], lambda: processes_in(private))
    assert list(private.glob("capacity-sandbox-*")) == []


def test_a_failed_start_leaves_nothing(private):
    (private / "ceph-osd").symlink_to("/bin/false")
    demo = start_demo(private, PATH=f"{private}:{os.environ['PATH']}")
    assert demo.communicate()[1].startswith(b"tools/demo: ceph-osd")
    assert processes_in(private) == []
    assert list(private.glob("capacity-sandbox-*")) == []


def test_every_server_listens_on_loopback_only(running_ceph, running_cloud):
    servers = psutil.Process().children(recursive=True)
    addresses = {c.laddr.ip for p in servers for c in p.net_connections() if c.status == "LISTEN"}
    assert addresses - {"::1"} == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("release", "path", "status", "says"),
    [
        ("ID=debian\nVERSION_ID=13", "/usr/bin", 0, ""),
        ("ID=ubuntu\nVERSION_ID=24.04", "/usr/bin", 0, "This is untested on ubuntu 24.04"),
        ("ID=fedora\nVERSION_ID=42", "/nonexistent", 2, "This needs apt"),
    ],
)
def test_the_tools_say_what_they_make_of_the_system(tmp_path, release, path, status, says):
    (tmp_path / "os-release").write_text(release)
    environment = {"PATH": path, "OS_RELEASE": tmp_path / "os-release"}
    command = ["/bin/bash", "tools/packages.sh"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr.split(";")[0].split(",")[0]) == (status, says)
