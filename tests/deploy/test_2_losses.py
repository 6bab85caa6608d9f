"""Each of three brokers and three monitors is lost in turn, so every client loses its own."""

import json

import pytest

from tests.support.commands import assert_equal_to_ceph, comes_to
from tests.support.debian_site import POOLS
from tools.sandbox import images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB


@pytest.fixture(autouse=True)
def the_same_processes_outlast_it(site, enabled):
    def processes():
        return site.machine.run("pgrep --full '[c]apacity-reporter'")

    site.wait_for("virtual_usage_ratio")
    before = processes()
    yield
    assert processes() == before
    journal = site.journal("capacity-reporter")
    assert "Traceback" not in journal
    assert site.brokers[0].password not in journal


def assert_all_goes_on(site, name):
    images.create(site.ceph, "large", name, 7 * GIB)
    site.wait_for("virtual_usage_ratio")
    assert_equal_to_ceph(site, site.ceph, POOLS, timeout=90)
    volume = site.api.create(1)
    assert (volume["status"], backend_of(volume)) == ("available", "small")
    assert [row for row in site.ask("check")["checks"] if row["status"] == "failure"] == []


@pytest.mark.parametrize("number", range(3))
def test_a_broker_node_is_lost(site, number):
    def running_nodes():
        status = site.brokers[number - 1].control("cluster_status", "--formatter=json")
        return len(json.loads(status)["running_nodes"])

    node = site.brokers[number]
    assert running_nodes() == 3
    with node.daemon.stopped():
        comes_to(2, running_nodes)
        assert_all_goes_on(site, f"without-broker-{number}")
    node.wait_until_ready()


@pytest.mark.parametrize("name", "abc")
def test_a_monitor_is_lost(site, name):
    def quorum():
        return set(site.ceph.command("quorum_status")["quorum_names"])

    with site.ceph.monitors[name].stopped():
        comes_to(set("abc") - {name}, quorum, 60)
        assert_all_goes_on(site, f"without-monitor-{name}")
    comes_to(set("abc"), quorum, 60)
