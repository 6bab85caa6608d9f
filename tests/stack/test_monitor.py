"""`monitor` on a real cluster, with no login. `tests/aged` has it with one."""

import sys
from dataclasses import replace
from datetime import timedelta

import psutil
import pytest

from capacity_reporter import api
from capacity_reporter.survey import capture
from tests.support.commands import cli, only_line
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.monitor import Monitor, get
from tools.sandbox.processes import LOOPBACK, Sandbox, wait_until

MIB = 2**20
ODD = 'a"{b}\\\n<script>'
KILLED_WHILE_WRITING = """
import os, signal
from capacity_reporter.cli import main
os.fsync = lambda _file: os.kill(os.getpid(), signal.SIGKILL)
main.run()
"""


@pytest.fixture
def start(ceph, monkeypatch):
    for name in ("OS_CLOUD", "OS_AUTH_URL", "OS_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    images.create(ceph, ceph.add_pool("p"), ODD, GIB)
    flags = "--ceph-conf", ceph.conf, "--interval", 2, "--timeout", 2
    with Sandbox() as sandbox:
        yield lambda **more: Monitor(sandbox, *flags, **more)


def save_earlier(ceph, directory, *days):
    survey = api.read(ceph_conf=ceph.conf)
    earlier = [replace(survey, taken_at=survey.taken_at - timedelta(each)) for each in days]
    for each in earlier:
        api.save(each, directory / capture.file_name(each))
    return [capture.file_name(each) for each in earlier]


def names_in(directory):
    return {path.name for path in directory.iterdir()}


def test_it_serves_only_metrics_and_health_on_loopback_and_keeps_private_files(
    ceph, start, tmp_path
):
    _too_old, *kept = save_earlier(ceph, tmp_path, 401, 399, 1)
    (monitor := start(state=tmp_path)).wait_for_surveys()
    [today] = names_in(tmp_path) - {*kept, "capacity.html"}
    assert len(names_in(tmp_path)) == 4
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert [image.name for image in api.images(api.load(tmp_path / today))] == [ODD]
    assert "Act now" in (tmp_path / "capacity.html").read_text()
    sockets = psutil.Process(monitor.daemon.process.pid).net_connections()
    assert [s.laddr for s in sockets if s.status == "LISTEN"] == [(LOOPBACK, monitor.port)]
    paths = "/metrics", "/healthcheck", "/healthcheck/live", "/", "/capacity.html", f"/../{today}"
    assert [get(monitor.port, path).status_code for path in paths] == [200] * 3 + [404] * 3
    assert (monitor.value("survey_complete"), monitor.value("disks_urgency")) == (1, 2)

    images.write(ceph, "p", ODD, 32 * MIB)
    [fastest] = wait_until(lambda: monitor.samples("image_growth_bytes_per_second"), "a writer")
    assert fastest.labels["image"] == ODD.replace("\n", "\\n")
    second = cli("monitor", "--ceph-conf", ceph.conf, "--state-dir", tmp_path)
    assert "another monitor uses" in only_line(second, 2)
    monitor.daemon.terminate()
    assert (monitor.daemon.process.returncode, monitor.warnings()) == (0, [])


def test_a_kill_while_writing_loses_no_capture(ceph, start, tmp_path):
    earlier = save_earlier(ceph, tmp_path, 401, 1)
    killed = start(state=tmp_path, program=(sys.executable, "-c", KILLED_WHILE_WRITING))
    assert killed.daemon.process.wait(60) == -9
    assert names_in(tmp_path) > set(earlier)
    (monitor := start(state=tmp_path)).wait_for_surveys()
    [line] = monitor.warnings()
    assert ("ended while it wrote" in line, monitor.value("monitor_unfinished_writes")) == (True, 1)
    assert len(names_in(tmp_path)) == 3
    assert cli("top", "--from", tmp_path).returncode == 0


@pytest.mark.slow
def test_it_outlasts_a_frozen_osd(ceph, start):
    (monitor := start()).wait_for_surveys()
    with ceph.osds_frozen():
        monitor.wait_for_fault("ceph", 1)
        monitor.wait_for_surveys(2)
        assert (monitor.value("survey_complete"), monitor.value("disks_urgency")) == (0, 2)
        assert monitor.value("monitor_source_age_seconds", source="ceph") > 4
    monitor.wait_for_fault("ceph", 0)
    [line] = monitor.warnings()
    assert "reading Ceph" in line
