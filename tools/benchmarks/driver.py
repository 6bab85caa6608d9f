"""What counting inside cinder-volume does to its green threads and to a volume's create."""

import itertools
import os
import statistics
import time

from tools.sandbox import images
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import Cloud, Options, rbd_backend
from tools.sandbox.processes import Sandbox

_STOCK, _OURS = (f"tools.benchmarks.timed_drivers.{name}" for name in ("Stock", "Ours"))
_DRIVERS: dict[str, Options] = {
    "stock, idle": {"volume_driver": _STOCK},
    "ours, walking": {"volume_driver": _OURS},
    "stock, counting": {"volume_driver": _STOCK, "rbd_exclusive_cinder_pool": False},
}
_ROUNDS, _CREATES, _TIMER_SECONDS = 3, 20, 10


def _create(ceph: Ceph, cloud: Cloud) -> tuple[float, float]:
    """The OSD's operations a second during one create, and the create's seconds."""
    operations, started = ceph.osd_counters()["op"], time.monotonic()
    path = f"/volumes/{cloud.api.start_create(1)}"
    while (status := cloud.api.call("GET", path)["volume"]["status"]) == "creating":
        time.sleep(0.01)
    if status != "available":
        raise SystemExit(f"a volume ended as {status}")
    seconds = time.monotonic() - started
    return (ceph.osd_counters()["op"] - operations) / seconds, seconds


def _measure(ceph: Ceph, cloud: Cloud, options: Options) -> tuple[float, list[tuple[float, float]]]:
    """The timer's worst lateness, and the creates."""
    backend = rbd_backend(
        ceph, ceph.add_pool("p"), "admin", max_over_subscription_ratio=10_000, **options
    )
    # Either count starts again soon after it ends.
    polling = {"periodic_interval": 5, "backend_stats_polling_interval": 5}
    cloud.configure({"p": backend}, polling, sweep_interval=1, sweep_max_reads_per_second=10**6)
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends()
    _create(ceph, cloud)
    # The full pool arrives only now, so that its first walk is timed apart from Cinder's start.
    ceph.command("osd pool rename", srcpool="p", destpool="empty")
    ceph.command("osd pool rename", srcpool="full", destpool="p")
    started = time.monotonic()
    time.sleep(_TIMER_SECONDS)
    ticks = (line.split() for line in (cloud.path / "lateness").read_text().splitlines())
    lateness = max(float(late) for due, late in ticks if float(due) > started)
    creates = [_create(ceph, cloud) for _ in range(_CREATES)]
    cloud.reset()
    ceph.command("osd pool rename", srcpool="p", destpool="full")
    ceph.remove_pool("empty")
    return lateness, creates


def run(sandbox: Sandbox) -> None:
    os.environ["PYTHONPATH"] = os.getcwd()
    ceph, cloud = Ceph(sandbox, [Osd(TIB)]), Cloud(sandbox)
    # Tagged for another use, it is walked only while a backend names it.
    images.populate(ceph, ceph.add_pool("full", application="nfs", pg_num=32), 10_000)
    rounds = [
        [_measure(ceph, cloud, driver) for driver in _DRIVERS.values()] for _ in range(_ROUNDS)
    ]
    for name, results in zip(_DRIVERS, zip(*rounds, strict=True), strict=True):
        lateness, creates = zip(*results, strict=True)
        # Some creates fall between two walks, so only the busier half count.
        busier = sorted(itertools.chain(*creates))[_ROUNDS * _CREATES // 2 :]
        rate, seconds = map(statistics.median, zip(*busier, strict=True))
        print(
            f"{name}: timer at most {max(lateness) * 1000:.0f} ms late; a create takes "
            f"{seconds * 1000:.0f} ms, with the OSD at "
            f"{rate:.0f} operations a second"
        )
