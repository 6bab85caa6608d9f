"""The arithmetic: from committed bytes to ratios. `docs/numbers.md` defines each term."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import truediv

from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.layout import OBJECT_BYTES, Layout, Pool
from capacity_reporter.model.osd_table import Column

INFINITY = float("inf")
_MIB = 2**20


def ratio(promised_bytes: float, room_bytes: float) -> float:
    """Infinite when there is no usable capacity, so that such a pool sorts last."""
    return promised_bytes / room_bytes if room_bytes >= 1 else INFINITY


def finite(value: float) -> float | None:
    """JSON has no infinity: there, a pool with no usable capacity has a ratio of `null`."""
    return None if value == INFINITY else value


def committed_by_pool(counts: Iterable[PoolCount]) -> Counter[int]:
    committed: Counter[int] = Counter()
    for count in counts:
        for pool_id, size_bytes in count.committed_bytes.items():
            committed[pool_id] += size_bytes
    return committed


def _usable_quota_bytes(pool: Pool, committed_bytes: int) -> int:
    """A quota less what no image's size covers: snapshots, or all that is used beyond the sizes."""
    if not (used := pool.quota_used_bytes):
        return pool.quota_bytes
    snapshots = pool.snapshot_bytes
    if pool.clone_objects and pool.has_quota_of_objects:
        snapshots = pool.clone_objects * OBJECT_BYTES
    lost = max(min(snapshots, used), used - committed_bytes)
    # In whole MiB, or RBD's few bytes of its own would keep out a volume that just fits.
    return max(0, pool.quota_bytes - lost // _MIB * _MIB)


# Not frozen, which would take four times as long to make: each request makes one for every pool.
@dataclass(unsafe_hash=True)
class PoolUsage:
    pool: Pool
    committed_bytes: int
    # Its usable capacity: what it alone could hold before its first OSD is full.
    room_bytes: float
    storage_ratio: float
    limiting_group: int | None
    # The limiting OSD's row in `Layout.table`.
    limiting_row: int | None = None

    @property
    def own_limit_bytes(self) -> float:
        """What `own_ratio` divides by: the usable part of the quota or, with none, of the disks."""
        pool = self.pool
        return (
            _usable_quota_bytes(pool, self.committed_bytes) if pool.quota_bytes else self.room_bytes
        )

    def own_ratio(self, added_bytes: int = 0) -> float:
        return ratio(self.committed_bytes + added_bytes, self.own_limit_bytes)

    @property
    def virtual_usage_ratio(self) -> float:
        return max(self.own_ratio(), self.storage_ratio)

    @property
    def limited_by_quota(self) -> bool:
        return bool(self.pool.quota_bytes) and self.own_ratio() >= self.storage_ratio

    def ratios(self) -> dict[str, float | None]:
        return {
            "own_ratio": finite(self.own_ratio()),
            "storage_ratio": finite(self.storage_ratio),
            "virtual_usage_ratio": finite(self.virtual_usage_ratio),
        }


class _Loads:
    """Raw bytes on each row of a table, from raw bytes by column."""

    def __init__(self, rows: int, amounts: Mapping[Column, float], like: "_Loads | None") -> None:
        self._amounts = amounts
        old = like._amounts if like else {}
        changes = {c: amounts.get(c, 0) - old.get(c, 0) for c, _ in amounts.items() ^ old.items()}
        self.by_row: list[float]
        if like and not changes:
            self.by_row = like.by_row
            return
        if like and 2 * len(changes) < len(amounts):
            self.by_row = like.by_row.copy()
        else:
            self.by_row, changes = [0.0] * rows, dict(amounts)
        for column, raw_bytes in changes.items():
            column.add_to(self.by_row, raw_bytes)


class ClusterUsage:
    """What every pool has provisioned, spread over the OSDs."""

    def __init__(
        self,
        layout: Layout,
        committed_bytes: Mapping[int, int],
        previous: "ClusterUsage | None" = None,
    ) -> None:
        """With the `previous` usage of the same cluster, only what differs is worked out."""
        self.layout = layout
        self._table = table = layout.table
        self._committed_bytes = committed_bytes
        provisioned: dict[Column, float] = {}
        uncovered: dict[Column, float] = {}
        for pool in layout.pools:
            column, raw = table.column(pool.id), committed_bytes.get(pool.id, 0) * pool.overhead
            if raw:
                provisioned[column] = provisioned.get(column, 0) + raw
            if pool.snapshot_bytes or pool.raw_used_bytes > raw:
                # An image's size never covers its snapshots, however little of it is written.
                snapshots = min(pool.raw_used_bytes, pool.snapshot_bytes * pool.overhead)
                beyond = max(snapshots, pool.raw_used_bytes - raw)
                uncovered[column] = uncovered.get(column, 0) + beyond
        like, rows = previous if previous and previous._table is table else None, len(table.osds)
        self._provisioned: _Loads = _Loads(rows, provisioned, like._provisioned if like else None)
        self._uncovered: _Loads = _Loads(rows, uncovered, like._uncovered if like else None)
        self._usable: list[float]
        self._raw_rooms: dict[Column, float]
        if like and self._uncovered.by_row is like._uncovered.by_row:
            self._usable, self._raw_rooms = like._usable, like._raw_rooms
        else:
            pairs = zip(table.capacity_bytes, self._uncovered.by_row, strict=True)
            self._usable, self._raw_rooms = [max(0.0, size - used) for size, used in pairs], {}
        divide = truediv if min(self._usable, default=1) >= 1 else ratio
        self._ratios: list[float] = list(map(divide, self._provisioned.by_row, self._usable))
        # By the identity of a reach.
        self._fullest: dict[int, tuple[float, int | None, int | None]] = {}
        self._contributions: dict[tuple[int, int | None], dict[str, float]] = {}

    def of(self, pool: Pool) -> PoolUsage:
        column = self._table.column(pool.id)
        fullest = self._fullest.get(id(column.reach)) or self._find_fullest(column.reach)
        committed = self._committed_bytes.get(pool.id, 0)
        raw_room = self._raw_rooms.get(column) or self._raw_room(column)
        return PoolUsage(pool, committed, raw_room / pool.overhead, *fullest)

    def with_committed(self, changed: Mapping[int, int]) -> "ClusterUsage":
        """The same cluster, with other committed totals for some pools, by id."""
        return ClusterUsage(self.layout, {**self._committed_bytes, **changed}, self)

    def limiting_osd(self, usage: PoolUsage) -> int | None:
        return None if usage.limiting_row is None else self._table.osds[usage.limiting_row]

    def ratio_after(self, pool: Pool, added_bytes: int) -> float:
        """The pool's `virtual_usage_ratio` once it has provisioned that much more."""
        usage, column, loads = self.of(pool), self._table.column(pool.id), self._provisioned.by_row
        each = added_bytes * pool.overhead / column.whole
        on_disks = (
            ratio(loads[row] + each * parts, self._usable[row])
            for row, parts in zip(column.rows, column.parts, strict=True)
        )
        return max(usage.own_ratio(added_bytes), usage.storage_ratio, *on_disks)

    def available_bytes(self, pool: Pool, ratio: float = 1.0) -> int:
        """What the pool can still provision before its `virtual_usage_ratio` reaches `ratio`.

        It is 0 for a pool that Ceph has marked full, where no image can be made.
        """
        usage, column, loads = self.of(pool), self._table.column(pool.id), self._provisioned.by_row
        if pool.full or usage.virtual_usage_ratio >= ratio:
            return 0
        each = min(
            (ratio * self._usable[row] - loads[row]) / parts
            for row, parts in zip(column.rows, column.parts, strict=True)
        )
        by_own_limit = ratio * usage.own_limit_bytes - usage.committed_bytes
        return round(min(each * column.whole / pool.overhead, by_own_limit))

    def contributions(self, usage: PoolUsage, most: int | None = None) -> dict[str, float]:
        """Each pool's part of this pool's `storage_ratio`, largest first. All add up to it."""
        row = usage.limiting_row
        if row is None or usage.storage_ratio == INFINITY:
            return {}
        if (row, most) not in self._contributions:
            raw = {
                pool.name: self._raw_provisioned(pool) * self._table.column(pool.id).share_of(row)
                for pool in self.layout.pools
            }
            largest = Counter(raw).most_common(most)
            self._contributions[row, most] = {n: b / self._usable[row] for n, b in largest if b}
        return dict(self._contributions[row, most])

    def _raw_provisioned(self, pool: Pool) -> float:
        return self._committed_bytes.get(pool.id, 0) * pool.overhead

    def _raw_room(self, column: Column) -> float:
        if column not in self._raw_rooms:
            usable = map(self._usable.__getitem__, column.rows)
            each = min(map(truediv, usable, column.parts), default=0)
            self._raw_rooms[column] = each * column.whole
        return self._raw_rooms[column]

    def _find_fullest(self, reach: tuple[int, ...]) -> tuple[float, int | None, int | None]:
        """Its ratio, its group and its row."""
        if not reach:
            return INFINITY, None, None
        row = max(reach, key=self._ratios.__getitem__)
        # Adding a load and taking it off again can leave a speck below zero.
        found = self._fullest[id(reach)] = max(0.0, self._ratios[row]), self._table.groups[row], row
        return found
