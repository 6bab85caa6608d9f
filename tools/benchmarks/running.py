"""A reporter and a scheduler on 10,000 images, and what they cost."""

from tools.sandbox import images
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import Cloud, rbd_backend
from tools.sandbox.processes import Daemon, Sandbox, run


def populate(ceph: Ceph, count: int) -> int:
    """Compacted, so that a small pool is not read from a write buffer that a large one outgrows."""
    total = images.populate(ceph, "p", count)
    run("ceph", "-c", ceph.conf, "tell", "osd.0", "compact")
    return total


def start(sandbox: Sandbox) -> tuple[Ceph, Cloud]:
    ceph, cloud = Ceph(sandbox, [Osd(TIB)]), Cloud(sandbox)
    ceph.add_pool("p", pg_num=32)
    populate(ceph, 10_000)
    cloud.start_all(
        {"p": rbd_backend(ceph, "p", max_over_subscription_ratio=10_000)}, map_interval=60
    )
    return ceph, cloud


def megabytes(daemon: Daemon) -> float:
    """Of the parent and its worker together. PSS counts the pages that they share once."""
    return float(sum(process.memory_full_info().pss for process in daemon.family()) / 1e6)


def cpu_seconds(daemon: Daemon) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in daemon.family()))
