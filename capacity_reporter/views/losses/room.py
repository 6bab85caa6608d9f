"""How much more data a set of disks can take."""

import math
from collections.abc import Mapping, Set

from capacity_reporter.model.census import PoolKey
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.report import Report
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.shared_disks import SharedDisks, disks_named, shared_disks
from capacity_reporter.views.losses.aftermath import Amounts

# In a smaller pool, what Ceph allocates says more of its headers than of its data.
_TELLING_BYTES = 2**30


class DiskRoom:
    """Some shared disks. Sizes on them are in bytes of their largest pool."""

    def __init__(self, layout: Layout, shared: SharedDisks) -> None:
        self.layout, self.shared = layout, shared
        own = (layout.pools_by_name[name] for name in shared.pools)
        self.pools = sorted(own, key=lambda pool: -pool.raw_used_bytes)
        self.largest, self.title = self.pools[0], disks_named(self.pools)
        rows = set(layout.table.column(self.largest.id).reach)
        self.osds = frozenset(layout.table.osds[row] for row in rows)

        def raw_bytes_here(pool: Pool) -> float:
            """For each byte that it stores."""
            column = layout.table.column(pool.id)
            parts = sum(p for row, p in zip(column.rows, column.parts, strict=True) if row in rows)
            return pool.overhead * _allocated(pool) * parts / (sum(column.parts) or 1)

        unit = raw_bytes_here(self.largest) or 1
        # By the id of each pool that has data here: what one byte of it counts for.
        self.weights = {p.id: raw / unit for p in layout.pools if (raw := raw_bytes_here(p))}

    @property
    def keys(self) -> list[PoolKey]:
        return [(self.layout.fsid, pool.id) for pool in self.pools]

    @property
    def stored_bytes(self) -> dict[int, int]:
        return {id_: self.layout.pools_by_id[id_].stored_bytes for id_ in self.weights}

    def size_of(self, stored_bytes: Mapping[int, float]) -> float:
        return sum(stored_bytes.get(id_, 0) * weight for id_, weight in self.weights.items())

    def as_written(self, mix: Amounts, size_bytes: float) -> dict[int, float]:
        """That much more, shared among the pools like `mix`, as `what-if --write` would take it."""
        times, pools = size_bytes / self.size_of(mix), self.layout.pools_by_id
        return {i: mix[i] * times * _allocated(pools[i]) for i in self.weights if mix.get(i)}

    def room(self, mix: Amounts) -> float:
        """Before an OSD is nearly full. It is below 0 past that."""
        return Fill(self.layout).times_writable(self.as_written(mix, 1), self.largest)


def disk_rooms(report: Report) -> list[DiskRoom]:
    """Each set of disks that has any."""
    every = (DiskRoom(report.layout, each) for each in shared_disks(report))
    return [disks for disks in every if disks.osds]


def steps_until(first: Amounts, second: Amounts, osds: Set[int], limit: float) -> float:
    """How many times the OSDs' use can grow as from `first` to `second` until one is that full."""
    return min(
        (
            (limit - first[osd]) / gain if (gain := second[osd] - first[osd]) > 0 else 0.0
            for osd in first.keys() & osds
            if second[osd] > first[osd] or first[osd] >= limit
        ),
        default=math.inf,
    )


def _allocated(pool: Pool) -> float:
    """What a stored byte takes of each copy. Compression and shared extents make it less than 1."""
    if pool.stored_bytes < _TELLING_BYTES or not pool.raw_used_bytes:
        return 1.0
    return pool.raw_used_bytes / (pool.stored_bytes * pool.overhead)
