"""What the service costs at rest, and how soon an outside change reaches the scheduler."""

import random
import statistics
import time

import rbd

from tools.benchmarks import running
from tools.sandbox.ceph import GIB, Ceph
from tools.sandbox.cloud import Cloud
from tools.sandbox.processes import Sandbox, wait_until

_REST_SECONDS = 60
_TRIALS = 5
_RESIZED = 200


def _total(cloud: Cloud) -> int:
    return int(cloud.api.pools()["p"]["provisioned_capacity_gb"])


def _seconds_until(cloud: Cloud, total_gib: int) -> float:
    started = time.monotonic()
    wait_until(lambda: _total(cloud) == total_gib, "the change to show", 600)
    return time.monotonic() - started


def _at_rest(case: str, ceph: Ceph, cloud: Cloud) -> None:
    operations, cpu = ceph.osd_traffic()["requests"], running.cpu_seconds(cloud.reporter)
    time.sleep(_REST_SECONDS)
    print(
        f"{case}: {(ceph.osd_traffic()['requests'] - operations) / _REST_SECONDS:.0f} requests a "
        f"second, {(running.cpu_seconds(cloud.reporter) - cpu) / _REST_SECONDS:.1%} of a core, "
        f"{running.megabytes(cloud.reporter):.0f} MB"
    )


def _creates_and_deletes(case: str, ceph: Ceph, cloud: Cloud) -> None:
    draw, total, times = random.Random(1), _total(cloud), []
    for _ in range(_TRIALS):
        time.sleep(draw.uniform(0, 2))
        ceph.rbd("create", "p/outside", "--size=1G")
        times.append(_seconds_until(cloud, total + 1))
        time.sleep(draw.uniform(0, 2))
        ceph.rbd("rm", "p/outside")
        times.append(_seconds_until(cloud, total))
    print(
        f"{case}: a create or delete shows in {statistics.median(times):.1f} s, "
        f"at most {max(times):.1f} s"
    )


def _resizes(case: str, ceph: Ceph, cloud: Cloud) -> None:
    """So many that the last of them is about the worst case: one just read by the sweep."""
    total = _total(cloud)
    with ceph.client.open_ioctx("p") as ioctx:
        for name in random.Random(1).sample(rbd.RBD().list(ioctx), _RESIZED):
            with rbd.Image(ioctx, name) as image:
                image.resize(image.size() + GIB)
    seconds = _seconds_until(cloud, total + _RESIZED)
    print(f"{case}: the last of {_RESIZED} resizes shows in {seconds:.0f} s")


def run(sandbox: Sandbox) -> None:
    ceph, cloud = running.start(sandbox)
    for measure in (_at_rest, _creates_and_deletes, _resizes):
        measure("10,000 images", ceph, cloud)
    total = _total(cloud)
    with cloud.reporter.stopped():
        total += running.populate(ceph, 90_000) // GIB
    _seconds_until(cloud, total)
    for measure in (_at_rest, _creates_and_deletes):
        measure("100,000 images", ceph, cloud)
    print(f"100,000 images: {running.megabytes(cloud.reporter):.0f} MB after those")
