"""The real watcher and manager, with their threads, on a cluster in memory."""

import gc
import logging
import threading
import time
import weakref
from dataclasses import replace

import pytest
from oslo_config import cfg

from capacity_reporter.exception import BadMessage, BrokerError, CephError
from capacity_reporter.model.census import FaultKind, fault_lines
from capacity_reporter.service import manager
from capacity_reporter.settings import Backend, Login, Settings
from capacity_reporter.watch import budget
from capacity_reporter.watch.budget import Cost, Demand
from capacity_reporter.watch.watcher import Watcher
from tests.support.watchers import cluster_of, until
from tools.generated_maps import FSID


@pytest.fixture
def watch(request):
    def watch(cluster, **settings):
        backends = [Backend("host@p0", Login(), "p0")]
        watcher = Watcher(Settings(**settings), backends, connect=cluster.connect)
        request.addfinalizer(lambda: watcher.stop(5))
        request.addfinalizer(cluster.answers.set)
        return watcher

    return watch


def test_many_pools_are_walked_on_a_few_threads(watch):
    cluster, most = cluster_of(300), [threading.active_count()]
    for pool in cluster.pools.values():
        pool.put("image", 1)
    watcher = watch(cluster)
    watcher.walk_once(lambda: most.append(threading.active_count()))
    census = watcher.census(with_images=True)
    assert (len(census.reports[FSID].counts), len(census.images)) == (300, 300)
    assert max(most) - most[0] < 25


def test_pools_that_hang_past_every_timeout_are_named_and_hold_up_no_other(watch, caplog):
    cluster = cluster_of(60)
    cluster.hung = set(range(40))
    watcher = watch(cluster, ceph_timeout=3600, watchdog_timeout=2)
    until(watcher.reports, watcher.poll)
    census = watcher.census()
    assert set(census.reports[FSID].counts) == set(range(40, 60))
    assert {fault.kind for fault in census.faults} == {FaultKind.POOL}
    assert [line for _, line in fault_lines(census.faults)] == [
        f"{names}: Ceph gave no answer in 1 s; look at `ceph health detail`"
        for names in ("pool p0", "pools p1, p2, p3, p4 and 35 more")
    ]
    # A new worker would hang there too.
    assert time.monotonic() - watcher.last_progress_at() < 1
    cluster.answers.set()
    until(lambda: len(watcher.reports()[FSID].counts) == 60, watcher.poll)


def test_a_key_for_one_pool_gets_one_line_for_all_the_others(watch, caplog):
    cluster = cluster_of(300)
    for pool_id in range(1, 300):
        cluster.pools[pool_id].denied = {""}
    watcher = watch(cluster)
    until(watcher.reports, watcher.poll)
    [(fault, line)] = fault_lines(watcher.census().faults)
    assert (fault.is_neighbour, line) == (
        True,
        "pools p1, p2, p3, p4 and 295 more: the key may not read it",
    )
    assert 0 < len(caplog.messages) < 20


def test_a_reporter_that_falls_behind_the_stated_bounds_says_so(watch, caplog):
    cluster = cluster_of(1)
    cluster.pools[0].images |= {str(number): {} for number in range(2000)}
    watcher = watch(cluster)
    until(lambda: "creates and deletes show late (p0); raise" in caplog.text, watcher.poll)


def test_a_cast_that_hangs_is_logged_and_the_next_report_goes_out(watch, caplog, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(manager, "_CAST_SECONDS", 0.3)
    cluster, sent = cluster_of(1), []

    def cast(message):
        sent.append(message)
        if len(sent) == 1:
            cluster.answers.wait()

    reporter = manager.ReporterManager(cfg.ConfigOpts(), watch(cluster), cast)
    until(lambda: "schedulers: recovered" in caplog.text, lambda: reporter.run_periodic_tasks(None))
    assert caplog.text.count("the broker took no report") == 1
    assert sent[1].report.routes[0].backend == "host@p0"


def test_a_report_that_cannot_be_sent_holds_up_no_other_cluster_s(caplog):
    clusters, sent = {"first": cluster_of(1), "second": cluster_of(1)}, []
    for fsid, cluster in clusters.items():
        cluster.fsid, cluster.layout = fsid, replace(cluster.layout, fsid=fsid)
    backends = [Backend(f"host@{name}", Login(name), "p0") for name in clusters]
    watcher = Watcher(Settings(), backends, connect=lambda login, _: clusters[login.ceph_conf])

    def cast(message):
        if message.report.layout.fsid == next(iter(reporter.last_capabilities)):
            raise BadMessage("it is too large")
        sent.append(message)

    reporter = manager.ReporterManager(cfg.ConfigOpts(), watcher, cast)
    until(lambda: sent and "too large" in caplog.text, lambda: reporter.run_periodic_tasks(None))
    watcher.stop(5)
    assert reporter.published_at
    assert reporter.publisher.fault


def test_a_lost_connection_is_freed_once_the_broker_is_back(watch, request, monkeypatch):
    monkeypatch.setattr(manager, "PUBLISH_INTERVAL", 0)
    request.addfinalizer(gc.enable)
    gc.disable()
    lost = []

    class Connection:
        def __init__(self):
            self.channel = {"connection": self}

    def cast(_message):
        if not lost:
            lost.append(weakref.ref(Connection()))
            raise BrokerError("it is down")

    reporter = manager.ReporterManager(cfg.ConfigOpts(), watch(cluster_of(1)), cast)
    until(
        lambda: reporter.published_at and not reporter.publisher.fault,
        lambda: reporter.run_periodic_tasks(None),
    )
    assert lost[0]() is None


@pytest.mark.parametrize("settings", [Settings(), Settings(ceph_user="reader")])
def test_a_backend_s_own_cluster_is_no_standby_for_being_another_s_target(settings):
    def connect(login, _timeout):
        raise CephError("it is down")

    targets = (Login("b.conf", "cinder", "b-as-target"), Login("c.conf", "cinder", "c"))
    backends = [
        Backend("host@a", Login("a.conf", "cinder"), "p0", replication_targets=targets),
        Backend("host@b", Login("b.conf", "cinder"), "p0"),
    ]
    watcher = Watcher(settings, backends, connect=connect)
    watcher.walk_once()
    needed = [fault.name for fault in watcher.census().faults if not fault.is_neighbour]
    assert {name for name in ("a.conf", "b.conf", "c.conf") if name in str(needed)} == {
        "a.conf",
        "b.conf",
    }


@pytest.mark.parametrize(
    "demands",
    [
        [Demand(100_000, Cost(2), 0, 0)],
        [Demand(500_000, Cost(40, 5000), 30, 5)],
        [Demand(20_000, Cost(4001), 0, 0), Demand(30_000, Cost(3), 0, 0)],
        [Demand(300, Cost(3), 0, 0)] * 300,
        [Demand(162_000, Cost(30, 4200), 1000, 230)],
    ],
    ids=["at rest", "under churn", "2,000 namespaces", "300 pools", "a bulk import"],
)
def test_all_steady_reads_together_use_the_limit_and_no_more(demands):
    allowances = budget.divide(demands, limit=500, sweep_interval=60)
    rate = sum(
        d.check_cost.requests / a.check_interval + d.images / a.sweep_seconds + d.recent_rereads
        for d, a in zip(demands, allowances, strict=True)
    )
    assert 440 < rate <= 500
    assert all(
        a.rereads_per_second >= d.recent_rereads for d, a in zip(demands, allowances, strict=True)
    )


def test_a_costly_pool_does_not_slow_the_checks_of_a_cheap_one():
    costly, cheap = budget.divide([Demand(0, Cost(4000), 0, 0), Demand(60, Cost(3), 0, 0)], 500, 60)
    assert (round(costly.check_interval), cheap.check_interval, cheap.sweep_seconds) == (
        20,
        1.8,
        60,
    )
