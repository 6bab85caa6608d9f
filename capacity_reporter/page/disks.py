"""Each set of disks that pools share, as three amounts that can be drawn to one scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from capacity_reporter.model.layout import Pool
from capacity_reporter.model.report import Report
from capacity_reporter.usage.ratios import ClusterUsage, PoolUsage, committed_by_pool
from capacity_reporter.usage.shared_disks import SharedDisks, disks_named, shared_disks


@dataclass(frozen=True)
class DiskAmounts:
    shared: SharedDisks
    title: str
    # Its pools, the largest first.
    pools: tuple[str, ...]
    # Other pools that use some of these OSDs. An estimate of their part is included.
    visitors: tuple[str, ...]
    # That of every pool here. With different ones it is None, and the bytes are raw.
    overhead: float | None
    capacity_bytes: float
    provisioned_bytes: float
    written_bytes: float


def disk_amounts(report: Report) -> Iterator[DiskAmounts]:
    cluster = ClusterUsage(report.layout, committed_by_pool(report.counts.values()))
    for shared in shared_disks(report):
        pools = [report.layout.pools_by_name[name] for name in shared.pools]
        # A failed read is never a zero.
        if any(pool.id in report.counts for pool in pools):
            yield _amounts(cluster, shared, pools)


def _amounts(cluster: ClusterUsage, shared: SharedDisks, pools: Sequence[Pool]) -> DiskAmounts:
    own = sorted(map(cluster.of, pools), key=lambda usage: -usage.committed_bytes)
    names, largest = tuple(usage.pool.name for usage in own), own[0]
    raw = [(usage, _raw_bytes(usage)) for usage in own]
    parts = cluster.contributions(largest)
    raw_capacity = largest.room_bytes * largest.pool.overhead
    if parts and parts.keys() <= set(names):
        # Each pool spreads in its own way, so together they can hold another amount than one alone.
        raw_capacity = sum(size for _, size in raw) / largest.storage_ratio
    # A visitor is taken to be on each of these disks as it is on the fullest.
    for name, part in parts.items():
        if name not in names:
            visitor = cluster.of(cluster.layout.pools_by_name[name])
            raw.append((visitor, min(part * raw_capacity, _raw_bytes(visitor))))
    overheads = {usage.pool.overhead for usage, size in raw if size} or {largest.pool.overhead}
    overhead = overheads.pop() if len(overheads) == 1 else None
    raw_written = sum(_raw_written(usage, size, usage.pool.name in names) for usage, size in raw)
    return DiskAmounts(
        shared=shared,
        title=disks_named(sorted(pools, key=lambda pool: -pool.raw_used_bytes)),
        pools=names,
        visitors=tuple(usage.pool.name for usage, _ in raw[len(own) :]),
        overhead=overhead,
        capacity_bytes=raw_capacity / (overhead or 1),
        provisioned_bytes=sum(size for _, size in raw) / (overhead or 1),
        written_bytes=raw_written / (overhead or 1),
    )


def _raw_bytes(usage: PoolUsage) -> float:
    return usage.committed_bytes * usage.pool.overhead


def _raw_written(usage: PoolUsage, provisioned_here: float, is_own: bool) -> float:
    """As the table of pools has it. A visitor's is in proportion to what it provisions here."""
    part = 1 if is_own else provisioned_here / (_raw_bytes(usage) or 1)
    return usage.pool.stored_bytes * usage.pool.overhead * part
