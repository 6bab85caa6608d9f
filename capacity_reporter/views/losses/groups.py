"""Today's placement groups: which of them an OSD serves, and what a loss leaves of each."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from typing import NamedTuple

from capacity_reporter.model.mapping import HOLE, ClusterMapping, Osds, PoolMapping


class Count(NamedTuple):
    """A number of placement groups."""

    at_least: int = 0
    is_exact: bool = True

    @property
    def value(self) -> int | None:
        return self.at_least if self.is_exact else None


class Damage(NamedTuple):
    """What a pool is left with at the moment of a loss, before anything has recovered."""

    lost: Count
    inactive: Count


def placed_osds(osds: Osds) -> list[int]:
    return [osd for osd in osds if osd != HOLE]


class PoolGroups:
    def __init__(self, mapping: PoolMapping, down: Set[int]) -> None:
        self.mapping, self._down = mapping, down
        # Objects hash to a power of two of slots. A slot with no group of its own falls to the
        # group half way down, which then holds twice as much.
        count = len(mapping.up)
        slots = 1 << (count - 1).bit_length()
        # Each group's part of the pool's data.
        self.parts = [(1 + (count - slots // 2 <= n < slots // 2)) / slots for n in range(count)]
        self.largest_part = max(self.parts, default=0.0)
        # Those that have no OSD for some copy today.
        self.short = [n for n, up in enumerate(mapping.up) if len(up) < mapping.size or HOLE in up]
        # By OSD, the part of the pool of which it has, or is getting, a copy or a chunk.
        self.shares = self._shares_of(mapping.up)

    def _shares_of(self, sets: Iterable[Osds]) -> dict[int, float]:
        shares: dict[int, float] = defaultdict(float)
        for osds, part in zip(sets, self.parts, strict=True):
            for osd in osds:
                shares[osd] += part
        shares.pop(HOLE, None)
        return dict(shares)

    def held_shares(self) -> Mapping[int, float]:
        """As `shares`, for where the data is now. They differ while it is on its way."""
        if not self.mapping.acting:
            return self.shares
        return self._shares_of(
            self.mapping.acting.get(n, up) for n, up in enumerate(self.mapping.up)
        )

    def by_osd(self) -> dict[int, list[int]]:
        """The groups that the loss of each OSD could change."""
        pool, found = self.mapping, defaultdict(list)
        for number, up in enumerate(pool.up):
            for osd in up:
                found[osd].append(number)
        for number, acting in pool.acting.items():
            for osd in acting:
                found[osd].append(number)
        for number, pairs in pool.upmap_items.items():
            for source, _ in pairs:
                found[source].append(number)
        return found

    def damage(self, touched: Collection[int], lost: Set[int]) -> Damage:
        tally = self._today
        if touched:
            tally = self._tally(touched, lost)
            if self._unwell:
                tally.update(self._today)
                tally.subtract(self._tally(self._unwell.intersection(touched), frozenset()))
        is_known = not tally["unheard of"]
        may_go_on = self.mapping.is_stretched and tally["inactive"] > tally["lost"]
        inactive = tally["lost" if may_go_on else "inactive"]
        return Damage(
            Count(tally["lost"], is_known and not tally["perhaps lost"]),
            Count(inactive, is_known and not may_go_on),
        )

    @functools.cached_property
    def _unwell(self) -> frozenset[int]:
        pool = self.mapping
        with_down = (n for n, up in enumerate(pool.up) if not self._down.isdisjoint(up))
        return frozenset((*self.short, *pool.acting, *(with_down if self._down else ())))

    @functools.cached_property
    def _today(self) -> Counter[str]:
        return self._tally(self._unwell, frozenset())

    def _tally(self, numbers: Iterable[int], lost: Set[int]) -> Counter[str]:
        pool, tally = self.mapping, Counter[str]()
        gone, enough = {HOLE, *self._down, *lost}, max(pool.needed, pool.min_size)
        for number in numbers:
            if not (holders := pool.acting.get(number, pool.up[number])):
                tally["unheard of"] += 1
                continue
            left = len(holders) - sum(map(gone.__contains__, holders))
            if left < enough or (pool.is_stretched and _lacks_a_site(pool, holders, gone)):
                tally["inactive"] += 1
            if left < pool.needed:
                tally["lost"] += 1
            elif (number in pool.recovering and not lost.isdisjoint(holders)) or (
                not pool.any_chunks_do and left < pool.size - 1
            ):
                tally["perhaps lost"] += 1
        return tally


def _lacks_a_site(pool: PoolMapping, holders: Osds, gone: Set[int]) -> bool:
    """Where the sites are not known, any lost copy may have been the last in its site."""
    if not pool.sites:
        return not gone.isdisjoint(holders)
    left = set(holders) - gone
    return sum(not site.isdisjoint(left) for site in pool.sites) < pool.sites_needed


class Groups:
    """Those of a whole cluster."""

    def __init__(self, mapping: ClusterMapping, pool_ids: Iterable[int]) -> None:
        self.mapping = mapping
        self.pools = {id_: PoolGroups(mapping.pools[id_], mapping.down) for id_ in pool_ids}
        self.with_msr_rule = frozenset(
            id_ for id_, pool in self.pools.items() if mapping.crush.is_msr(pool.mapping.rule)
        )
        # Ceph expects these back, and gives their copies to no other OSD until they are out.
        self.away = frozenset(osd for osd in mapping.down if mapping.reweights.get(osd))
        self._by_osd: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        for id_, pool in self.pools.items():
            for osd, numbers in pool.by_osd().items():
                self._by_osd[osd].append((id_, numbers))

    def touched_by(self, lost: Iterable[int]) -> dict[int, set[int]]:
        """By pool id. CRUSH moves no other group when these OSDs are marked out."""
        touched = defaultdict(set)
        for osd in lost:
            for id_, numbers in self._by_osd.get(osd, ()):
                touched[id_].update(numbers)
        return dict(touched)
