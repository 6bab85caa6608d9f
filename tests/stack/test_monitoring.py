"""A real Prometheus scrapes the reporter, loads the rules and answers the dashboard."""

import json
import re
import time
from pathlib import Path

import pytest

from capacity_reporter.monitor import gauges
from tools import dashboard
from tools.sandbox import images
from tools.sandbox.ceph import GIB, TIB
from tools.sandbox.cloud import BIN, rbd_backend, write_conf
from tools.sandbox.monitor import Monitor, Prometheus, get
from tools.sandbox.processes import Sandbox, free_port, is_listening, run, wait_until

MIB = 2**20
PANELS = json.loads(dashboard.PATH.read_text())["panels"]
MARKUP = 'a"{b}\\'


def start_reporter(sandbox, ceph):
    images.create(ceph, ceph.add_pool("over", quota_bytes=GIB), "i", 3 * GIB)
    images.create(ceph, ceph.add_pool("growing", quota_bytes=GIB), "i", GIB)
    images.write(ceph, "growing", "i", 24 * MIB)
    images.create(ceph, ceph.add_pool(MARKUP, application="cinder"), "i", GIB)
    ceph.wait_for_stored("growing", 24 * MIB)
    backends = {
        "strict": rbd_backend(ceph, "over", max_over_subscription_ratio=2),
        "lax": rbd_backend(ceph, "over"),
        "growing": rbd_backend(ceph, "growing"),
        "auto": rbd_backend(ceph, MARKUP, max_over_subscription_ratio="auto"),
        "lost": rbd_backend(ceph, "missing"),
    }
    port = free_port()
    # oslo's in-memory transport: the metrics need no broker.
    defaults = {"host": "h", "enabled_backends": ",".join(backends), "transport_url": "fake://"}
    sections = {"DEFAULT": defaults, "capacity_reporter": {"metrics_port": port}, **backends}
    conf = write_conf(sandbox.path / "cinder.conf", sections)
    daemon = sandbox.spawn("reporter", BIN / "capacity-reporter", "serve", "--config-file", conf)
    daemon.wait_until(lambda: is_listening(port) and 'backend="h@' in get(port, "/metrics").text)
    return port


def write_history(path, fsid):
    """The past hours, from a reporter on another host, while the pool grew to what it is now."""
    now, lines = int(time.time()), []
    labels = f'{{fsid="{fsid}",pool="growing",instance="old"}}'
    grown = {"stored_bytes": 24 * MIB, "quota_used_bytes": 24 * MIB, "virtual_usage_ratio": 1}
    for name, today in (grown | {"fullest_osd_use": 24 * MIB / (16 * TIB)}).items():
        for minutes in range(12 * 60, 20, -4):
            value = today * (1 - minutes / (24 * 60))
            lines.append(f"capacity_reporter_pool_{name}{labels} {value} {now - 60 * minutes}")
    (path / "history").write_text("\n".join([*lines, "# EOF\n"]))
    run("promtool", "tsdb", "create-blocks-from", "openmetrics", path / "history", path / "data")


@pytest.fixture(scope="module")
def ask(running_ceph):
    with Sandbox() as sandbox:
        port = start_reporter(sandbox, running_ceph)
        monitor = Monitor(sandbox, "--ceph-conf", running_ceph.conf, "--interval", 2)
        write_history(sandbox.path, running_ceph.fsid)
        monitor.wait_for_surveys()
        ports = {"reporter": port, "monitor": monitor.port}
        prometheus = Prometheus(sandbox, ports, sandbox.path / "data")

        def ask(expression, label="pool"):
            found = prometheus.query(re.sub(r"\$(fsid|pool)", ".*", expression))
            return {row["metric"].get(label): float(row["value"][1]) for row in found}

        wait_until(lambda: ask("capacity_reporter_disks_growth_bytes_per_second"), "the monitor")
        wait_until(lambda: ask("pool:capacity_reporter_days_until_nearfull:deriv7d"), "a forecast")
        wait_until(lambda: len(ask("ALERTS", "alertname")) > 1, "the alerts")
        yield ask
    running_ceph.remove_pools()


def test_every_query_of_the_dashboard_gives_the_cluster_s_numbers(ask):
    answers = {
        panel["title"]: ask(target["expr"]) for panel in PANELS for target in panel["targets"]
    }
    ratios = pytest.approx({"over": 3, "growing": 1, MARKUP: 0}, abs=0.001)
    written = {"over": 0, "growing": 24 * MIB, MARKUP: 0}
    writable = {"over": 0.85 * GIB, "growing": 0.85 * GIB - 24 * MIB, MARKUP: 0.85 * 16 * TIB}
    assert answers.pop("Backends") == ratios
    assert answers == {
        # One copy, no history, no writer and no login. Other tests have those.
        "Verdict": {None: 2},
        "Growth": {None: pytest.approx(0, abs=MIB)},
        "Writable until Ceph could not recover": {},
        "Days until the disks are nearly full, at the earliest": {},
        "Fastest images": {},
        "Largest projects, written": {},
        "Pools over their allowed ratio": {None: 1},
        "Nearly full pools": {None: 0},
        "Incomplete pools": {None: 0},
        "Faults": {None: 1},
        "Provisioned / capacity, highest pools": ratios,
        "Fullest OSD, highest pools": pytest.approx(dict.fromkeys(written, 0), abs=0.001),
        "Quota used, highest pools": pytest.approx({"over": 0, "growing": 0.0234}, abs=0.001),
        # A ratio of 1 grows by 1 a day towards 20. 24 MiB grow by 24 a day towards 1,024.
        "Days until the allowed ratio is passed": pytest.approx({"over": 0, "growing": 19}, 0.01),
        "Days until the pool is nearly full": pytest.approx({"growing": 846 / 24}, 0.02),
        "Days until written data fills the pool": pytest.approx({"growing": 1000 / 24}, 0.02),
        "Provisioned / capacity": ratios,
        "Provisioned": {"over": 3 * GIB, "growing": GIB, MARKUP: GIB},
        "Written": pytest.approx(written, abs=MIB / 4),
        "Writable": pytest.approx(writable, 0.001),
    }


def test_the_dashboard_s_menus_list_the_clusters_and_the_pools(ask, running_ceph):
    variables = json.loads(dashboard.PATH.read_text())["templating"]["list"]
    menus = (re.fullmatch(r"label_values\((.*), (\w+)\)", v["query"]) for v in variables)
    assert [set(ask(*menu.groups())) for menu in menus if menu] == [
        {running_ceph.fsid},
        {"over", "growing", MARKUP},
    ]


def test_a_missing_pool_and_a_pool_over_its_allowed_ratio_raise_their_alerts(ask):
    assert set(ask("ALERTS", "alertname")) == {"CapacityReporterFault", "PoolOverPromised"}
    assert set(ask('ALERTS{alertname="PoolOverPromised"}')) == {"over"}


def test_the_allowed_ratio_is_the_lowest_number_among_a_pool_s_backends(ask):
    assert ask("capacity_reporter_pool_allowed_ratio") == {"over": 2, "growing": 20}


def test_the_manual_s_query_joins_each_backend_to_its_pool(ask):
    [query] = re.findall(r"```promql(.*?)```", Path("docs/monitoring.md").read_text(), re.S)
    expected = {"h@strict": 3, "h@lax": 3, "h@growing": 1, "h@auto": 0}
    assert ask(query, "backend") == pytest.approx(expected, abs=0.001)


def test_the_rules_and_the_dashboard_use_only_metrics_that_there_are(ask):
    text = "".join(path.read_text() for path in (*Path("etc").glob("*.yml"), dashboard.PATH))
    used = set(re.findall(r"(?<!:)capacity_reporter_(\w+)", text)) - gauges.HELP.keys()
    scraped = {name.removeprefix("capacity_reporter_") for name in ask('{job!=""}', "__name__")}
    # One needs a cgroup's CPU controller, and one a scheduler. Other tests cover them.
    assert used - scraped <= {"cpu_throttled_seconds_total", "scheduler_fallback_backends"}
