"""When the reporter tests itself, and what it does about the result."""

import itertools

import pytest

from capacity_reporter.exception import CephError
from capacity_reporter.model.census import fault_lines
from capacity_reporter.model.description import LibrbdReading
from capacity_reporter.settings import Backend, Login, Settings
from capacity_reporter.watch import self_test
from capacity_reporter.watch.watcher import Watcher
from tests.support.watchers import cluster_of, until
from tools.generated_maps import FSID


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(self_test, "_PAUSE_SECONDS", 0)
    cluster = cluster_of(2)
    for number in range(1000):
        cluster.pools[number % 2].put(f"image-{number}", 4096)
    yield cluster
    cluster.answers.set()


@pytest.fixture
def watcher(cluster):
    backends = [Backend("host@p0", Login(), "p0")]
    watcher = Watcher(Settings(), backends, connect=cluster.connect, tests_itself=True)
    yield watcher
    watcher.stop(5)


def first_counts(watcher):
    until(watcher.reports, watcher.poll)
    return watcher.reports()[FSID].counts


def test_a_few_images_are_compared_before_the_first_report(cluster, watcher):
    asked = []
    cluster.librbd = lambda size: asked.append(size) or LibrbdReading(size)
    assert (len(first_counts(watcher)), len(asked)) == (2, 8)


def test_sizes_that_differ_are_never_published_until_they_agree(cluster, watcher, monkeypatch):
    cluster.librbd = lambda size: LibrbdReading(2 * size)
    assert first_counts(watcher) == {}
    [(fault, line)] = fault_lines(watcher.census().faults)
    assert not fault.is_neighbour
    assert "ceph version 99.2.0 wrongly, so the cluster's counts are not published" in line
    assert "size_bytes of p0/image-0 is 4096 to us, and 8192 to librbd" in line
    cluster.librbd = LibrbdReading
    monkeypatch.setattr(self_test, "_RETRY_INTERVAL", 0)
    until(lambda: watcher.reports()[FSID].counts, watcher.poll)
    assert watcher.census().faults == ()


def test_an_image_that_keeps_growing_or_has_gone_is_no_difference(cluster, watcher):
    sizes = itertools.count(5000)
    cluster.librbd = lambda _: LibrbdReading(size) if (size := next(sizes)) % 3 else None
    assert (len(first_counts(watcher)), watcher.census().faults) == (2, ())


def test_a_test_that_fails_keeps_no_count_back(cluster, watcher, caplog):
    def fail(_size):
        raise CephError("no answer")

    cluster.librbd = fail
    assert len(first_counts(watcher)) == 2
    assert f"the self-test of cluster {FSID}: no answer" in caplog.text


def test_a_test_that_hangs_keeps_no_count_back(cluster, watcher, monkeypatch):
    monkeypatch.setattr(self_test, "_MOST_WAIT_SECONDS", 0.2)
    cluster.librbd = lambda _: cluster.answers.wait() and None
    assert len(first_counts(watcher)) == 2


def test_a_cluster_that_was_empty_is_tested_once_it_has_an_image(cluster, watcher, monkeypatch):
    monkeypatch.setattr(self_test, "_RETRY_INTERVAL", 0)
    for pool in cluster.pools.values():
        pool.images[""].clear()
    cluster.librbd = lambda size: LibrbdReading(2 * size)
    assert len(first_counts(watcher)) == 2
    cluster.pools[1].put("first", 1)
    until(lambda: not watcher.reports()[FSID].counts, watcher.poll)
