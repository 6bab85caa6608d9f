"""What a busy cloud costs the reporter, Ceph and the scheduler."""

import contextlib
import json
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import rados
import rbd

from tools.benchmarks import running, scheduling
from tools.benchmarks.reporters import Bench, Reporter
from tools.sandbox import images, processes
from tools.sandbox.ceph import GIB, Ceph
from tools.sandbox.processes import Sandbox

_CREATES = 5


@contextlib.contextmanager
def _every_second(action: Callable[[int], None]) -> Iterator[None]:
    stopping, started = threading.Event(), time.monotonic()

    def repeat() -> None:
        number = 0
        while not stopping.wait(started + number - time.monotonic()):
            action(number)
            number += 1

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


@contextlib.contextmanager
def _new_client(ceph: Ceph) -> Iterator[rados.Ioctx]:
    """As Cinder does, for every volume."""
    with rados.Rados(conffile=str(ceph.conf)) as client, client.open_ioctx("p") as ioctx:
        yield ioctx


def _churn(ceph: Ceph) -> contextlib.AbstractContextManager[None]:
    """The images have no size, so that a timed create stands out in the total."""
    run_id = time.monotonic_ns()

    def create_and_delete(number: int) -> None:
        with _new_client(ceph) as ioctx:
            rbd.RBD().create(ioctx, f"churn-{run_id}-{number}", 0, old_format=False)
            if number >= 5:
                rbd.RBD().remove(ioctx, f"churn-{run_id}-{number - 5}")

    return _every_second(create_and_delete)


def _seconds_until_a_create_shows(ceph: Ceph, reporter: Reporter) -> float:
    before = reporter.metric("pool_provisioned_bytes")
    with _new_client(ceph) as ioctx:
        rbd.RBD().create(ioctx, f"timed-{time.monotonic_ns()}", GIB, old_format=False)
    started = time.monotonic()
    processes.wait_until(lambda: reporter.metric("pool_provisioned_bytes") > before, "it", 700)
    return time.monotonic() - started


def _seconds_until_deletes_show(ceph: Ceph, reporter: Reporter) -> float:
    """They are all over the directory, so the last one to show is about the worst case."""
    left = reporter.metric("pool_provisioned_bytes") - images.remove_copies(ceph, "p")
    started = time.monotonic()
    processes.wait_until(lambda: reporter.metric("pool_provisioned_bytes") == left, "them", 900)
    return time.monotonic() - started


def _under_churn(bench: Bench, case: str, churn_alone: Counter[str], with_deletes: bool) -> None:
    ceph = bench.ceph
    with bench.running() as reporter, _churn(ceph):
        time.sleep(3)
        cost = bench.cost(reporter, less=churn_alone)
        slowest = max(_seconds_until_a_create_shows(ceph, reporter) for _ in range(_CREATES))
        print(f"{case}: {cost}; a create shows within {slowest:.1f} s")
        if with_deletes:
            print(
                f"{case}: a delete shows within "
                f"{_seconds_until_deletes_show(ceph, reporter):.0f} s; then "
                f"{running.megabytes(reporter.daemon):.0f} MB"
            )


def _first_walks(bench: Bench, case: str, rounds: int, with_librbd: bool = False) -> None:
    times: dict[str, list[float]] = {}
    for _ in range(rounds):
        times.setdefault("ours", []).append(bench.first_walk_seconds())
        if with_librbd:
            peer = (sys.executable, "-m", "tools.benchmarks.peers", "librbd", bench.ceph.conf, "p")
            times.setdefault("pool_stats_get", []).append(json.loads(processes.run(*peer))[1])
    medians = (f"{who} {statistics.median(seconds):.2f} s" for who, seconds in times.items())
    print(f"{case}, first walk: {', '.join(medians)}")


def _large_pool(bench: Bench) -> None:
    ceph = bench.ceph
    ceph.add_pool("p", pg_num=32)
    with _churn(ceph):
        time.sleep(5)
        churn_alone = bench.osd_rates(5)
    images.populate(ceph, "p", 100_000, headers_only=True)
    _first_walks(bench, "100,000 images", rounds=3, with_librbd=True)
    _under_churn(bench, "100,000 images", churn_alone, with_deletes=True)
    images.populate(ceph, "p", 400_000, headers_only=True)
    _under_churn(bench, "500,000 images", churn_alone, with_deletes=False)
    images.populate(ceph, "p", 500_000, headers_only=True)
    _under_churn(bench, "1,000,000 images", churn_alone, with_deletes=True)


def _bulk_import(bench: Bench) -> None:
    ceph = bench.ceph
    ceph.add_pool("p", pg_num=32)
    with bench.running() as reporter:
        images.populate(ceph, "p", 62_000, headers_only=True)
        started = time.monotonic()
        while reporter.metric("pool_image_count") < 62_000:
            time.sleep(0.2)
        counted = f"counted {time.monotonic() - started:.0f} s after the last"
        print(f"62,000 images added: {counted}; {bench.cost(reporter, 10)}")


def _namespaces(bench: Bench) -> None:
    ceph = bench.ceph
    images.populate(ceph, ceph.add_pool("p", pg_num=32), 20_000, headers_only=True)
    _first_walks(bench, "20,000 images in one namespace", rounds=5)
    ceph.remove_pools()
    images.populate(ceph, ceph.add_pool("p", pg_num=32), 20_000, headers_only=True, namespaces=2000)
    _first_walks(bench, "20,000 images in 2,000 namespaces", rounds=5)
    with bench.running() as reporter:
        print(f"2,000 namespaces: {bench.cost(reporter, 22)}")


def _many_pools(bench: Bench) -> None:
    ceph = bench.ceph
    for name in ("p", *(f"p{number}" for number in range(299))):
        ceph.command("osd pool create", pool=name, pg_num=1)
    ceph.client.wait_for_latest_osdmap()
    for name in ceph.client.list_pools():
        if name.startswith("p"):
            images.populate(ceph, name, 3)
    with bench.running() as reporter:
        print(f"300 pools: {bench.cost(reporter)}")


def _monitors(bench: Bench) -> None:
    ceph = bench.ceph
    images.create(ceph, ceph.add_pool("p"), "image", GIB)
    lines: list[tuple[float, str]] = []

    def snapshot(number: int) -> None:
        with ceph.client.open_ioctx("p") as ioctx, rbd.Image(ioctx, "image") as image:
            image.create_snap(str(number))

    def note(_argument: object, line: bytes, channel: bytes, *_rest: object) -> None:
        if channel == b"audit":
            lines.append((time.monotonic(), line.decode()))

    ceph.client.monitor_log2("debug", note, None)
    with bench.running() as reporter, _every_second(snapshot):
        time.sleep(5)
        started = time.monotonic()
        time.sleep(60)
    client = f"'client.{reporter.user}'"
    own = [text for at, text in lines if 0 < at - started < 60 and client in text]
    dumps = sum('"osd dump"' in text for text in own)
    print(f"a snapshot a second: {len(own)} audit lines, {dumps} osd dump")


_CASES = (_large_pool, _bulk_import, _namespaces, _many_pools, _monitors)


def run(sandbox: Sandbox) -> None:
    bench = Bench(sandbox)
    for case in _CASES:
        with bench.new_cluster():
            case(bench)
    scheduling.compare(sandbox, bench.broker)
