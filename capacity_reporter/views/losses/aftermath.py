"""Where the data is once Ceph has dealt with a change of disks, and how full that makes them."""

import enum
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from capacity_reporter.disks.edits import marked_out
from capacity_reporter.disks.expected import expected_shares
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.osd_use import unpack_use
from capacity_reporter.model.topology import PoolRule, Take, Topology
from capacity_reporter.views.losses.groups import Count, Damage, Groups

# Bytes, or parts of a pool, by the id of an OSD or of a pool.
Amounts = Mapping[int, float]
# An estimate gives each OSD its likely gain. The fullest is one that was unlucky, by about this
# many standard deviations.
_LIKELY = 1.0
# No loss is said to recover unless it would with this much bad luck, a further placement group,
# and this part of the disk.
_UNLIKELY, _SLACK = 3.0, 0.02


class Outcome(str, enum.Enum):
    """The worst first."""

    DATA_LOST = "data_lost"
    IO_STOPS = "io_stops"
    STAYS_SHORT = "stays_short"
    TOO_FULL = "too_full"
    UNKNOWN = "unknown"
    RECOVERS = "recovers"


class Disks:
    """A topology's OSDs, with what many losses of them have in common worked out once."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.weights: Callable[[int], dict[int, float]] = functools.cache(topology.osd_weights)

    @functools.cached_property
    def reaches(self) -> dict[int, frozenset[int]]:
        """By pool id, the OSDs that its rule can choose. Equal sets are the same object."""
        known: dict[frozenset[int], frozenset[int]] = {}

        @functools.cache
        def reach(takes: tuple[Take, ...]) -> frozenset[int]:
            osds = frozenset(osd for take in takes for osd in self.weights(take.item))
            return known.setdefault(osds, osds)

        return {id_: reach(rule.takes) for id_, rule in self.topology.rules.items()}


@dataclass(frozen=True, eq=False)
class Aftermath:
    """A loss, new disks or both, once recovery has ended and before the balancer has worked."""

    # With the new ones, and also those that are lost.
    disks: Disks
    lost: frozenset[int]
    # All three by pool id.
    damage: Mapping[int, Damage]
    undersized: Mapping[int, Count]
    # How `PoolGroups.shares` change. A bucket stands for each OSD in it, times that one's weight.
    shifts: Mapping[int, Amounts]
    is_estimate: bool
    # The pools whose part is an estimate, although `crushtool` gave that of the others.
    estimated_pools: frozenset[int] = frozenset()

    def is_estimate_for(self, pool_id: int) -> bool:
        return self.is_estimate or pool_id in self.estimated_pools

    def with_estimates(self, estimate: "Aftermath", pool_ids: frozenset[int]) -> "Aftermath":
        shifts = {id_: estimate.shifts[id_] for id_ in pool_ids & estimate.shifts.keys()}
        return replace(
            self,
            undersized={**self.undersized, **{id_: estimate.undersized[id_] for id_ in pool_ids}},
            shifts={**self.shifts, **shifts},
            estimated_pools=pool_ids,
        )

    @functools.cached_property
    def topology(self) -> Topology:
        return marked_out(self.disks.topology, self.lost)

    @functools.cached_property
    def backfilled_reaches(self) -> set[frozenset[int]]:
        """The OSDs of each pool in which some data moves."""
        return {
            self.disks.reaches[id_]
            for id_, shift in self.shifts.items()
            if any(part > 0 and item not in self.lost for item, part in shift.items())
        }

    def shifted(self, by_pool: Amounts) -> dict[int, float]:
        """What each OSD gains, if one copy of each pool is that large."""
        by_item: dict[int, float] = defaultdict(float)
        for pool_id, amount in by_pool.items():
            for item, shift in self.shifts.get(pool_id, {}).items():
                by_item[item] += shift * amount
        by_osd: dict[int, float] = defaultdict(float)
        for item, amount in by_item.items():
            for osd, weight in self.disks.weights(item).items() if item < 0 else [(item, 1)]:
                by_osd[osd] += amount * weight
        return by_osd

    def evenly(self, by_pool: Amounts) -> dict[int, float]:
        """What each OSD holds of such pools once the balancer has done all that it can."""
        by_rule: dict[PoolRule, float] = defaultdict(float)
        for pool_id, amount in by_pool.items():
            rule = self.disks.topology.rules[pool_id]
            by_rule[PoolRule(rule.size, rule.takes)] += amount
        by_osd: dict[int, float] = defaultdict(float)
        for rule, amount in by_rule.items():
            for osd, copies in expected_shares(self.topology, rule).parts.items():
                by_osd[osd] += copies * amount
        return by_osd


class Fullest(NamedTuple):
    # Both None if no OSD is left.
    osd: int | None
    use: float | None
    # The most that `use` may come to, if it is an estimate.
    at_most: float


class Data:
    """The bytes on the disks: today's, and any more that are `written`, before replication."""

    def __init__(
        self, layout: Layout, topology: Topology, groups: Groups, written: Amounts
    ) -> None:
        self._groups, self._splitting = groups, topology.splitting
        self._pools = {id_: layout.pools_by_id[id_] for id_ in groups.pools}
        measured = unpack_use(layout.osd_use)
        # The size of one copy of each pool, or of one chunk.
        self._copies: dict[int, float] = {}
        held: dict[int, float] = defaultdict(float)
        for id_, pool in groups.pools.items():
            shares = pool.held_shares()
            # Ceph goes on counting what an OSD held until it is out.
            copies = pool.mapping.size if groups.away else sum(shares.values())
            self._copies[id_] = self._pools[id_].raw_used_bytes / (copies or 1)
            _add(held, shares, self._copies[id_])
        # What is in no placement group: metadata, and what the pools' figures do not explain.
        self._rest = {
            id_: measured[id_].used_bytes - held[id_]
            for id_, osd in topology.osds.items()
            if id_ in measured and osd.is_up
        }
        more, self._spread = self._as_copies(written)
        _add(self._copies, more, 1)
        self._today = self._as_placed(self._copies)

    def _as_copies(self, written: Amounts) -> tuple[dict[int, float], dict[int, float]]:
        """What goes by today's groups, and what by those that the autoscaler is going to make."""
        placed, spread = dict[int, float](), dict[int, float]()
        for id_, size in written.items():
            if size and id_ in self._pools:
                copy = size * self._pools[id_].overhead / self._groups.pools[id_].mapping.size
                (spread if id_ in self._splitting and size > 0 else placed)[id_] = copy
        return placed, spread

    def _as_placed(self, copies: Amounts) -> dict[int, float]:
        loads: dict[int, float] = defaultdict(float)
        for id_, size in copies.items():
            _add(loads, self._groups.pools[id_].shares, size)
        return loads

    def use(self, after: Aftermath) -> "Use":
        loads = after.shifted(self._copies)
        _add(loads, self._today, 1)
        _add(loads, after.evenly(self._spread), 1)
        copies = {id_: size for id_, size in self._copies.items() if after.is_estimate_for(id_)}
        if not copies:
            return self._use(after, loads)
        # Groups land whole and by chance, so the variance is their size times the bytes that move.
        largest = {id_: s * self._groups.pools[id_].largest_part for id_, s in copies.items()}
        variances = after.shifted({id_: size * largest[id_] for id_, size in copies.items()})
        group = max((largest.get(id_, 0) for id_ in after.shifts), default=0)
        return self._use(after, loads, variances, group)

    def use_if_balanced(self, after: Aftermath) -> "Use":
        loads = after.evenly(self._copies)
        _add(loads, after.evenly(self._spread), 1)
        return self._use(after, loads)

    def _use(
        self, after: Aftermath, loads: Amounts, variances: Amounts | None = None, group: float = 0
    ) -> "Use":
        likely, at_most = {}, {}
        for id_, osd in after.disks.topology.osds.items():
            if id_ not in after.lost:
                used = max(0.0, self._rest.get(id_, osd.reserved_bytes) + loads.get(id_, 0))
                likely[id_] = at_most[id_] = used / osd.size_bytes
                if variances and (deviation := math.sqrt(abs(variances.get(id_, 0)))) >= 1:
                    likely[id_] += _LIKELY * deviation / osd.size_bytes
                    at_most[id_] += (_UNLIKELY * deviation + group) / osd.size_bytes + _SLACK
        return Use(likely, at_most)


class Use:
    """How full each OSD that is left is, where 1 is all of it."""

    def __init__(self, by_osd: Amounts, at_most: Amounts) -> None:
        self.by_osd, self.at_most = by_osd, at_most
        self.fullest: Callable[[frozenset[int]], Fullest] = functools.cache(self._fullest)

    def _fullest(self, osds: Collection[int]) -> Fullest:
        if not (left := sorted(self.by_osd.keys() & osds)):
            return Fullest(None, None, 0.0)
        osd = max(left, key=self.by_osd.__getitem__)
        return Fullest(osd, self.by_osd[osd], max(map(self.at_most.__getitem__, left)))


class PoolEffect(NamedTuple):
    """What a change does to one pool."""

    lost: Count
    inactive: Count
    undersized: Count
    fullest: Fullest
    backfillfull_ratio: float

    @classmethod
    def of(cls, pool_id: int, after: Aftermath, use: Use) -> "PoolEffect":
        fullest = use.fullest(after.disks.reaches[pool_id])
        limit = after.disks.topology.backfillfull_ratio
        return cls(*after.damage[pool_id], after.undersized[pool_id], fullest, limit)

    @property
    def is_too_full(self) -> bool:
        return (self.fullest.use or 0) >= self.backfillfull_ratio

    @property
    def is_recoverable(self) -> bool:
        """Whether every copy is known to come back. I/O may stop until then."""
        fits = self.fullest.use is not None and self.fullest.at_most < self.backfillfull_ratio
        return fits and self.lost.value == 0 and self.undersized.value == 0

    @property
    def outcome(self) -> Outcome:
        """The worst that is known to follow."""
        for count, outcome in (
            (self.lost, Outcome.DATA_LOST),
            (self.inactive, Outcome.IO_STOPS),
            (self.undersized, Outcome.STAYS_SHORT),
        ):
            if count.at_least:
                return outcome
        if self.is_too_full:
            return Outcome.TOO_FULL
        is_sure = self.is_recoverable and self.inactive.is_exact
        return Outcome.RECOVERS if is_sure else Outcome.UNKNOWN


def _add(totals: dict[int, float], amounts: Amounts, times: float) -> None:
    for key, amount in amounts.items():
        totals[key] = totals.get(key, 0) + amount * times
