"""The arithmetic: from committed bytes to ratios. `docs/numbers.md` defines each term."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from capacity_reporter.count import PoolCount
from capacity_reporter.layout import DiskGroup, Layout, Pool
from capacity_reporter.problems import Problems

INFINITY = float("inf")


def ratio(promised_bytes: float, room_bytes: float) -> float:
    """Infinite when there is no room, so that such a pool sorts last."""
    return promised_bytes / room_bytes if room_bytes >= 1 else INFINITY


def finite(value: float) -> float | None:
    """JSON has no infinity: there, a pool with no room has a ratio of `null`."""
    return None if value == INFINITY else value


def committed_by_pool(counts: Iterable[PoolCount]) -> Counter[int]:
    committed: Counter[int] = Counter()
    for count in counts:
        for pool_id, size_bytes in count.committed_bytes.items():
            committed[pool_id] += size_bytes
    return committed


@dataclass(frozen=True)
class PoolUsage:
    pool: Pool
    committed_bytes: int
    # The room of the pool's OSDs divided by its overhead.
    room_bytes: float
    storage_ratio: float
    limiting_group: int | None

    @property
    def own_limit_bytes(self) -> float:
        return self.pool.quota_bytes or self.room_bytes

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


class ClusterUsage:
    """Every pool's promises, spread over the disks."""

    def __init__(
        self,
        layout: Layout,
        committed_bytes: Mapping[int, int],
        previous: "ClusterUsage | None" = None,
    ) -> None:
        self.layout = layout
        self._committed_bytes = committed_bytes
        promised: dict[str, float] = defaultdict(float)
        uncovered: dict[str, float] = defaultdict(float)
        for pool in layout.pools:
            raw_promised = self._raw_promised(pool)
            raw_uncovered = max(0.0, pool.raw_used_bytes - raw_promised)
            for take, share in pool.takes.items():
                promised[take] += raw_promised * share
                uncovered[take] += raw_uncovered * share
        self._promised = [_landing_on(group, promised) for group in layout.groups]
        self._uncovered = [_landing_on(group, uncovered) for group in layout.groups]
        self._disks: dict[frozenset[int], tuple[float, float, int | None]] = {}

    def of(self, pool: Pool) -> PoolUsage:
        positions = self.layout.groups_of[pool.id]
        if positions not in self._disks:
            self._disks[positions] = self._measure_disks(positions)
        raw_room, storage_ratio, limiting = self._disks[positions]
        committed = self._committed_bytes.get(pool.id, 0)
        return PoolUsage(pool, committed, raw_room / pool.overhead, storage_ratio, limiting)

    def with_committed(self, changed: Mapping[int, int]) -> "ClusterUsage":
        """The same cluster, with other committed totals for some pools, by id."""
        return ClusterUsage(self.layout, {**self._committed_bytes, **changed})

    def limiting_osd(self, usage: PoolUsage) -> int | None:
        position = usage.limiting_group
        return None if position is None else self.layout.groups[position].weakest_osd

    def ratio_after(self, pool: Pool, added_bytes: int) -> float:
        """The pool's `virtual_usage_ratio` once it has promised that much more."""
        raw_added = added_bytes * pool.overhead
        on_disks = (
            self._group_ratio(position, raw_added * self._share(pool, position))
            for position in self.layout.groups_of[pool.id]
        )
        return max(self.of(pool).own_ratio(added_bytes), max(on_disks, default=INFINITY))

    def contributions(self, usage: PoolUsage, most: int | None = None) -> dict[str, float]:
        """Each pool's part of this pool's `storage_ratio`, largest first. They add up to it."""
        position = usage.limiting_group
        if position is None or usage.storage_ratio == INFINITY:
            return {}
        parts = {
            pool.name: self._raw_promised(pool) * self._share(pool, position) / self._room(position)
            for pool in self.layout.pools
        }
        return {name: part for name, part in Counter(parts).most_common(most) if part}

    def _raw_promised(self, pool: Pool) -> float:
        return self._committed_bytes.get(pool.id, 0) * pool.overhead

    def _share(self, pool: Pool, position: int) -> float:
        return _landing_on(self.layout.groups[position], pool.takes)

    def _room(self, position: int) -> float:
        return self.layout.groups[position].limit_bytes - self._uncovered[position]

    def _group_ratio(self, position: int, raw_added: float = 0) -> float:
        return ratio(self._promised[position] + raw_added, self._room(position))

    def _measure_disks(self, positions: frozenset[int]) -> tuple[float, float, int | None]:
        if not positions:
            return 0, INFINITY, None
        groups = self.layout.groups
        room = sum(max(0, groups[i].capacity_bytes - self._uncovered[i]) for i in sorted(positions))
        limiting = max(positions, key=lambda i: (self._group_ratio(i), -groups[i].weakest_osd))
        return room, self._group_ratio(limiting), limiting


def _landing_on(group: DiskGroup, by_take: Mapping[str, float]) -> float:
    return sum(by_take.get(take, 0.0) * share for take, share in group.shares.items())


def gaps(layout: Layout, counts: Mapping[int, PoolCount], pool: Pool) -> list[str]:
    """What this pool's numbers may be missing. With nothing here, they are complete."""
    return Problems(layout, counts).of(pool)
