"""How full the disks and quotas are with written data, and how much more can be written."""

import copy
import math
from collections.abc import Mapping
from operator import truediv

from capacity_reporter.model.layout import OBJECT_BYTES, Layout, Pool
from capacity_reporter.model.osd_table import Column
from capacity_reporter.model.osd_use import unpack_use


class Fill:
    """A cluster's written data, OSD by OSD. A pool's bytes are counted before replication.

    It starts from each OSD's use as Ceph gave it. For an OSD of which Ceph gave none, it takes that
    OSD's share of the pools' raw bytes.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._table = layout.table
        self._sizes, used = _sizes_and_use(layout)
        # By row: the raw bytes that are left before the nearfull ratio. Below 0 past it.
        self._left = [
            size * layout.nearfull_ratio - raw for size, raw in zip(self._sizes, used, strict=True)
        ]
        self._added: dict[int, int] = {}
        self._tightest: dict[Column, tuple[float, int | None]] = {}
        # By the identity of a reach.
        self._fullest: dict[int, tuple[float, int] | None] = {}
        # Ceph knows more than these figures, such as the backfill that an OSD has accepted. Where
        # they do not explain its flag, nothing says how much would have to be freed to clear it.
        self._flagged = frozenset(
            pool.id
            for pool in layout.pools
            if (pool.full or pool.nearfull) and self._room(pool) > 0
        )

    def after(self, added: Mapping[int, int]) -> "Fill":
        """The same cluster once that many bytes are written to each pool, by id, or freed."""
        new = copy.copy(self)
        new._left, new._added = self._left.copy(), self._added.copy()
        new._tightest, new._fullest = {}, {}
        raw_bytes: dict[Column, float] = {}
        for pool_id, size_bytes in added.items():
            new._added[pool_id] = self._added.get(pool_id, 0) + size_bytes
            column, pool = self._table.column(pool_id), self.layout.pools_by_id[pool_id]
            raw_bytes[column] = raw_bytes.get(column, 0) + size_bytes * pool.overhead
        for column, raw in raw_bytes.items():
            if raw:
                column.add_to(new._left, -raw)
        return new

    def added_bytes(self, pool: Pool) -> int:
        """All that `after` has added to the pool."""
        return self._added.get(pool.id, 0)

    def writable_bytes(self, pool: Pool) -> int:
        """What the pool can take before an OSD, or its quota, reaches the nearfull ratio."""
        return 0 if pool.id in self._flagged else max(0, round(self._room(pool)))

    def writable_on_disks_bytes(self, pool: Pool) -> int:
        """As `writable_bytes`, if the pool had no quota."""
        return max(0, round(self._room_on_disks(pool)))

    def bytes_until_full(self, pool: Pool) -> int:
        """What the pool can take before Ceph stops its writes: at the full ratio, or the quota."""
        on_disks = self.bytes_until(pool, self.layout.full_ratio)
        return max(0, round(min(on_disks, self._room_in_quota(pool, 1))))

    def bytes_until(self, pool: Pool, use: float) -> float:
        """What the pool can take before one of its OSDs is that full. It is below 0 past that."""
        column = self._table.column(pool.id)
        rooms = map(truediv, (self._left_until(row, use) for row in column.rows), column.parts)
        return min(rooms, default=0) * column.whole / pool.overhead

    def excess(self, mix: Mapping[int, float], use: float) -> tuple[float, dict[int, float]] | None:
        """Find the OSD that is hardest to bring down to `use` by freeing data like `mix`.

        It gives the raw bytes that must leave that OSD and, by pool id, what one freed byte takes
        off it. It gives None if none of those pools has data on an OSD that is above `use`.
        """
        loads = self._loads(mix)
        over = (
            (excess / load, excess, row)
            for row, load in enumerate(loads)
            if load and (excess := -self._left_until(row, use)) >= 1
        )
        if not (hardest := max(over, default=None)):
            return None
        pools, column = self.layout.pools_by_id, self._table.column
        return hardest[1], {i: pools[i].overhead * column(i).share_of(hardest[2]) for i in mix}

    def times_writable(self, added: Mapping[int, float], pool: Pool) -> float:
        """How often those bytes, by pool id, fit before one of this pool's OSDs is nearly full.

        It is below 0 past that, by how many times as much would have to be freed.
        """
        loads = self._loads(added)
        rows = ((self._left[row], loads[row]) for row in self._table.column(pool.id).reach)
        return min(
            (left / load if load else 0 for left, load in rows if load or left <= 0), default=0
        )

    def seconds_until(self, rates: Mapping[int, float], pool: Pool, use: float) -> int | None:
        """Until one of the pool's OSDs is that full, if each pool gains so many bytes a second."""
        loads = self._loads(rates)
        rows = (row for row in self._table.column(pool.id).reach if loads[row] > 0)
        return min((max(0, round(self._left_until(r, use) / loads[r])) for r in rows), default=None)

    def limiting_osd(self, pool: Pool) -> int | None:
        """The OSD that would reach the nearfull ratio first. None if the quota would."""
        row = self._tightest_row(pool)[1]
        if row is None or self._room_in_quota(pool) < self._room_on_disks(pool):
            return None
        return self._table.osds[row]

    def fullest_osd_use(self, pool: Pool) -> float | None:
        """The highest use among the pool's OSDs, where 1 is all of a disk. None if it has none."""
        fullest = self._fullest_row(self._table.column(pool.id).reach)
        return fullest and fullest[0]

    def fullest_osd(self, pool: Pool) -> int | None:
        fullest = self._fullest_row(self._table.column(pool.id).reach)
        return fullest and self._table.osds[fullest[1]]

    def _left_until(self, row: int, use: float) -> float:
        return self._left[row] + self._sizes[row] * (use - self.layout.nearfull_ratio)

    def _loads(self, added: Mapping[int, float]) -> list[float]:
        loads = [0.0] * len(self._left)
        for pool_id, size_bytes in added.items():
            raw_bytes = size_bytes * self.layout.pools_by_id[pool_id].overhead
            self._table.column(pool_id).add_to(loads, raw_bytes)
        return loads

    def _room(self, pool: Pool) -> float:
        return min(self._room_on_disks(pool), self._room_in_quota(pool))

    def _room_on_disks(self, pool: Pool) -> float:
        return self._tightest_row(pool)[0] / pool.overhead

    def _room_in_quota(self, pool: Pool, ratio: float | None = None) -> float:
        """Until that part of it is used, or else the nearfull ratio."""
        ratio, room = ratio or self.layout.nearfull_ratio, math.inf
        if pool.quota_bytes:
            room = pool.quota_bytes * ratio - pool.counted_bytes
        if pool.quota_objects:
            room = min(room, (pool.quota_objects * ratio - pool.objects) * OBJECT_BYTES)
        return room - self._added.get(pool.id, 0)

    def _tightest_row(self, pool: Pool) -> tuple[float, int | None]:
        """The raw bytes that the pool can take, and the row that then stops it."""
        column = self._table.column(pool.id)
        if column not in self._tightest:
            self._tightest[column] = self._find_tightest(column)
        return self._tightest[column]

    def _find_tightest(self, column: Column) -> tuple[float, int | None]:
        if not column.rows:
            return 0, None
        left = self._left.__getitem__
        # Ceph flags a pool for any OSD that its rule can choose, even one with none of its data.
        if min(map(left, column.reach)) <= 0:
            fullest = self._fullest_row(column.reach)
            return 0, fullest and fullest[1]
        rooms = list(map(truediv, map(left, column.rows), column.parts))
        least = min(rooms)
        return least * column.whole, column.rows[rooms.index(least)]

    def _fullest_row(self, reach: tuple[int, ...]) -> tuple[float, int] | None:
        """Its use, and the row."""
        if not reach:
            return None
        if id(reach) not in self._fullest:
            spare, row = min((self._left[row] / self._sizes[row], row) for row in reach)
            self._fullest[id(reach)] = max(0.0, self.layout.nearfull_ratio - spare), row
        return self._fullest[id(reach)]


def _sizes_and_use(layout: Layout) -> tuple[list[float], list[float]]:
    """In raw bytes, for each row of the layout's table."""
    table, measured = layout.table, unpack_use(layout.osd_use)
    sizes = [max(1.0, capacity / layout.full_ratio) for capacity in table.capacity_bytes]
    used = [0.0] * len(sizes)
    if not all(osd in measured for osd in table.osds):
        for pool in layout.pools:
            table.column(pool.id).add_to(used, pool.raw_used_bytes)
    for row, osd in enumerate(table.osds):
        if osd in measured:
            sizes[row], used[row] = measured[osd]
    return sizes, used
