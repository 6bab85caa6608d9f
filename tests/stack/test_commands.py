"""`show`, `explain`, `check` and the metrics, against a running cloud."""

import csv
import io
import json
import re
import socket
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from capacity_reporter import __version__
from capacity_reporter.monitor import gauges
from tests.support.commands import assert_equal_to_ceph, cli, comes_to, only_line, show
from tools.sandbox import images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import OUR_FILTER, PLUGIN, rbd_backend, write_conf
from tools.sandbox.processes import free_port

METRICS_PORT = free_port()
AWKWARD_POOL = '="vms",[b]\n'
ROOM_GIB = 16 * 1024 * 0.95


def check(cloud, status):
    done = cli("check", "--config-file", cloud.conf, "-f", "json")
    assert done.returncode == status, done.stdout
    return [tuple(row.values()) for row in json.loads(done.stdout)["checks"]]


def remarks(results):
    """The verdict always warns of the sandbox's single copies."""
    others = (result for result in results if result[0] != "verdict")
    return {name: (status, detail) for name, status, detail in others if status != "success"}


class TestRunningCloud:
    @pytest.fixture(scope="class")
    @classmethod
    def cloud(cls, running_cloud, running_ceph):
        cloud, ceph = running_cloud, running_ceph
        for pool, size_gib in (("light", 100), ("heavy", 900)):
            images.create(ceph, ceph.add_pool(pool, quota_bytes=TIB), "outside", size_gib * GIB)
        images.create(ceph, ceph.add_pool(AWKWARD_POOL, application="nova"), "vm", 500 * GIB)
        backends = {
            "light": rbd_backend(ceph, "light"),
            "heavy": rbd_backend(ceph, "heavy", max_over_subscription_ratio=2),
        }
        cloud.start_all(backends, PLUGIN | OUR_FILTER, metrics_port=METRICS_PORT)
        yield cloud
        cloud.reset()
        ceph.remove_pools()

    def test_explain_gives_the_arithmetic_and_the_backend_that_then_wins(self, cloud):
        lines = cli("explain", "--config-file", cloud.conf, "--size", 10).stdout.splitlines()
        assert lines[:3] == [
            f"1. {cloud.host}@light, pool light: 0.107",
            "   own  0.107 = (100.0 GiB + 0 B + 10.0 GiB) / 1.0 TiB quota",
            r'   OSD  0.096 = heavy 0.058 + ="vms",[b]\n 0.032 + light 0.006, on osd.0',
        ]
        assert backend_of(cloud.api.create(10)) == "light"

    def test_explain_gives_the_reason_for_a_refusal(self, cloud):
        done = cli("explain", "--config-file", cloud.conf, "--size", 1200, "-f", "csv")
        first, last = csv.DictReader(io.StringIO(done.stdout))
        assert (first["pool"], first["rank"], last["rank"]) == ("light", "1", "")
        assert last["refusal"].endswith("2.051, over the max_over_subscription_ratio of 2")

    def test_show_gives_bytes_and_cinder_s_drift(self, cloud, running_ceph):
        assert_equal_to_ceph(cloud, running_ceph, {"light": "light", "heavy": "heavy"})
        heavy = show(cloud)["heavy"]
        assert (heavy["committed_bytes"], heavy["pending_bytes"]) == (900 * GIB, 0)
        assert (heavy["allocated_drift_bytes"], heavy["own_ratio"]) == (-900 * GIB, 900 / 1024)
        assert heavy["writable_bytes"] == pytest.approx(0.85 * TIB)
        table = cli("show", "--config-file", cloud.conf).stdout
        assert re.search(r"@heavy +0% +0% +870.4 GiB", table)
        assert re.search(r"@heavy +900.0 GiB +0 B +0.88x +0.10x +\d s +-900.0 GiB", table)
        assert max(map(len, table.split("\n\n")[0].splitlines())) <= 80

    def test_check_finds_all_well(self, cloud):
        results = check(cloud, status=0)
        assert remarks(results) == {}
        assert {name for name, _, _ in results} >= {
            "bindings",
            "key",
            "broker",
            "plugin",
            "report age",
            "written data",
            "self-test",
        }
        told = f"this command {__version__}, reporter {__version__}, plugin {__version__}"
        assert ("versions", "success", told) in results
        [(status, verdict)] = (result[1:] for result in results if result[0] == "verdict")
        assert (status, verdict[:8], "docs/filling-up.md" in verdict) == (
            "warning",
            "Act now:",
            True,
        )

    def test_check_rehearses_the_ratio_in_the_file_that_it_is_given(self, cloud, tmp_path):
        draft = write_conf(tmp_path / "draft", {"heavy": {"max_over_subscription_ratio": 0.5}})
        done = cli("check", "--config-file", cloud.conf, "--config-file", draft)
        print(done.stdout)
        assert done.returncode == 0
        assert re.search(r"success .*@heavy .* running max_\w+ of 2, .* 1148 GiB", done.stdout)
        assert re.search(r"warning .*@heavy .* file's max_\w+ of 0.5, .* refuses", done.stdout)
        assert re.search(r"warning .* heavy is 0.88x, above .*UsageFilter refuses", done.stdout)

    def test_the_metrics_hold_the_numbers_and_all_that_the_alerts_use(self, cloud):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def scrape():
            return direct.open(f"http://127.0.0.1:{METRICS_PORT}/metrics").read().decode()

        versions = [("reporter", __version__), ("plugin", __version__)]
        comes_to(versions, lambda: re.findall(r'component="(\w+)",version="(.*)"', scrape()), 40)
        text = scrape()
        values = {
            (
                sample.name.removeprefix("capacity_reporter_"),
                sample.labels.get("pool"),
            ): sample.value
            for family in text_string_to_metric_families(text)
            for sample in family.samples
        }
        assert values["pool_committed_bytes", r'="vms",[b]\n'] == 500 * GIB
        assert values["pool_virtual_usage_ratio", "heavy"] == 900 / 1024
        assert values["pool_walk_success", "heavy"] == 1
        assert values["process_resident_memory_bytes", None] > 0
        alerts = Path("etc/alerts.yml").read_text()
        alerted = set(re.findall(r"(?<!:)capacity_reporter_(\w+)", alerts)) - gauges.HELP.keys()
        # Throttling is there only under a cgroup's CPU controller; the fault tests cover it.
        assert alerted - {name for name, _ in values} <= {"cpu_throttled_seconds_total"}
        worker = cloud.reporter.family()[-1]
        listening = [c.laddr for c in worker.net_connections() if c.status == "LISTEN"]
        assert listening == [("127.0.0.1", METRICS_PORT)]


def test_before_anything_is_enabled(cloud, ceph):
    images.create(ceph, ceph.add_pool("over", quota_bytes=100 * GIB), "outside", 2500 * GIB)
    ceph.add_pool("neighbour")
    user = ceph.add_user("over-only", osd="profile rbd pool=over")
    cloud.configure({"over": rbd_backend(ceph, "over", user)})
    cloud.start_volume()
    assert "no cinder-scheduler answers; start it" in only_line(
        cli("show", "--config-file", cloud.conf), 1
    )
    cloud.start_scheduler()
    cloud.wait_for_backends()

    found = remarks(check(cloud, status=1))
    assert {name: status for name, (status, _) in found.items()} == {
        "key": "warning",
        "ceph": "warning",
        "reporter": "failure",
        "plugin": "warning",
        "capacity filter": "warning",
        "allowed ratio": "warning",
    }
    assert found["ceph"][1] == "incomplete: pool neighbour is not counted"
    assert "has provisioned 2500 GiB" in found["capacity filter"][1]
    assert "today Cinder counts 0 GiB, and allows 2000 GiB more" in found["capacity filter"][1]
    assert "Nothing enforces that" in found["allowed ratio"][1]
    shown = cli("show", "--config-file", cloud.conf)
    assert "without the plugin" in only_line(shown, 1)
    assert (f"{cloud.host}@over " in shown.stdout, "None" in shown.stdout) == (True, False)


def test_check_names_a_broker_that_is_down_and_not_its_password(cloud, ceph):
    url = f"rabbit://cinder:hunter2@127.0.0.1:{free_port()}/"
    cloud.configure({"p": rbd_backend(ceph, ceph.add_pool("p"))}, {"transport_url": url})
    results = check(cloud, status=1)
    assert list(remarks(results)) == ["broker"]
    assert "hunter2" not in str(results)


def test_serve_gives_systemd_its_readiness_notice_and_opens_no_port(
    cloud, ceph, tmp_path, monkeypatch
):
    cloud.configure({"p": rbd_backend(ceph, ceph.add_pool("p"))})
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / "notify"))
        reporter = cloud.start_reporter()
        assert systemd.recv(100) == b"READY=1"
    comes_to(True, lambda: "Reporting on" in reporter.output())
    assert not any(c.status == "LISTEN" for p in reporter.family() for c in p.net_connections())
