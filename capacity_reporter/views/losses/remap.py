"""Where the copies go after a change of disks, as `crushtool` says."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Set

from capacity_reporter.disks.crush_text import crush_text, grown_weight_set
from capacity_reporter.model.mapping import (
    COMPAT,
    HOLE,
    CrushQuery,
    Crushtool,
    CrushtoolError,
    Osds,
    PoolMapping,
    RuleStep,
)
from capacity_reporter.views.losses.aftermath import Aftermath, Disks
from capacity_reporter.views.losses.groups import Count, Groups, placed_osds
from capacity_reporter.views.losses.upmaps import Upmaps

_GROUPS_COMPARED = 256
# The balancer may have moved a few between the reading of the map and that of the groups.
_MOST_UNLIKE = 0.02
# Starting crushtool takes about as long as placing this many copies, and one more for each OSD.
_COPIES_A_START = 2000

# By pool id, the numbers of some of its groups.
_Chosen = Mapping[int, Collection[int]]
_Steps = tuple[RuleStep, ...]


class Remapper:
    """Asks `crushtool` where each placement group goes once some OSDs are lost.

    It serves one set of disks: today's, or those with some added. It leaves out the pools
    that have an MSR rule.
    """

    def __init__(self, groups: Groups, today: Disks, disks: Disks, crushtool: Crushtool) -> None:
        self._groups, self._today, self._disks, self._crushtool = groups, today, disks, crushtool
        self._mapping = mapping = groups.mapping
        self._pools = {i: p for i, p in groups.pools.items() if i not in groups.with_msr_rule}
        self._upmaps = Upmaps(mapping.crush, disks.topology)
        self._text: Callable[[_Steps, int], str] = functools.cache(self._write_text)
        new = disks.topology.osds.keys() - today.topology.osds.keys()
        reweights = {**mapping.reweights, **dict.fromkeys(new, 1.0)}
        in_crush = {i for b in disks.topology.buckets.values() for i in b.items if i >= 0}
        # In 65,536ths, as Ceph keeps them. An OSD that is in CRUSH but does not exist gets nothing.
        self._reweights = {
            osd: round(reweights.get(osd, 0) * 0x10000) / 0x10000
            for osd in sorted(in_crush)
            if reweights.get(osd, 0) != 1
        }

    def check(self) -> None:
        """Raises `CrushtoolError` unless it places groups where they are today, for every rule."""
        pools = sorted(self._pools.items(), key=lambda each: len(each[1].parts))
        largest = {self._kind(id_): (id_, pool) for id_, pool in pools}
        chosen = {
            id_: [n for n, up in enumerate(pool.mapping.up[:_GROUPS_COMPARED]) if placed_osds(up)]
            for id_, pool in largest.values()
        }
        absent = {HOLE, *self._mapping.down}
        for id_, sets in self._ask(chosen, frozenset()):
            up = self._mapping.pools[id_].up
            unlike = sum({*osds} - absent != {*up[n]} - absent for n, osds in sets.items())
            if unlike > _MOST_UNLIKE * len(sets):
                raise CrushtoolError(
                    f"crushtool puts {unlike} of {len(sets)} placement groups of the pool with id "
                    f"{id_} elsewhere than Ceph has them"
                )

    def cost(self, lost: Set[int]) -> int:
        """The work that `after` takes, in copies placed."""
        start = _COPIES_A_START + len(self._disks.topology.osds)
        pools = self._mapping.pools
        return sum(start + pools[id_].size * len(pools[id_].up) for id_ in self._changing(lost))

    def after(self, lost: frozenset[int]) -> Aftermath:
        touched, shifts = self._groups.touched_by(lost), {}
        undersized = dict.fromkeys(self._groups.pools, Count())
        for id_, sets in self._ask(self._changing(lost), lost):
            pool, shift = self._groups.pools[id_], defaultdict[int, float](float)
            short, size = 0, pool.mapping.size
            for number, wanted in sets.items():
                holders = _holders(pool.mapping, number, wanted, lost, self._groups.away)
                is_lost = len(placed_osds(holders)) < pool.mapping.needed
                short += len(placed_osds(wanted if is_lost else holders)) < size
                if len(placed_osds(holders)) < size:
                    holders += _strays(pool.mapping, number, holders, lost)
                if holders != (up := pool.mapping.up[number]):
                    for osd in up:
                        shift[osd] -= pool.parts[number]
                    for osd in holders:
                        shift[osd] += pool.parts[number]
            shifts[id_] = {osd: part for osd, part in shift.items() if part and osd != HOLE}
            undersized[id_] = Count(short)
        damage = {
            id_: p.damage(touched.get(id_, ()), lost) for id_, p in self._groups.pools.items()
        }
        return Aftermath(self._disks, lost, damage, undersized, shifts, is_estimate=False)

    def _changing(self, lost: Set[int]) -> _Chosen:
        touched, chosen = self._groups.touched_by(lost), dict[int, Collection[int]]()
        for id_, pool in self._pools.items():
            if self._disks.reaches[id_] != self._today.reaches[id_]:
                chosen[id_] = range(len(pool.parts))
            # What CRUSH chose for a group with a whole upmap is not known, and may be lost.
            elif numbers := {*touched.get(id_, ()), *pool.short, *pool.mapping.upmaps}:
                chosen[id_] = numbers
        return chosen

    def _ask(self, chosen: _Chosen, lost: Set[int]) -> Iterator[tuple[int, dict[int, Osds]]]:
        """By pool id and then by number, the OSDs that those groups would have."""
        reweights = self._reweights | dict.fromkeys(sorted(lost), 0.0)
        out = {osd for osd, reweight in reweights.items() if not reweight}
        asked = []
        for id_, numbers in chosen.items():
            pool = self._mapping.pools[id_]
            if self._disks.reaches[id_] <= lost:
                yield id_, dict.fromkeys(numbers, ())
            elif numbers:
                offset = 0 if pool.hashes_pool_id else id_
                seeds = {number: _seed(number, pool.pgp_num) + offset for number in numbers}
                inputs = range(min(seeds.values()), max(seeds.values()) + 1)
                text, hashed = self._text(*self._kind(id_)), id_ if pool.hashes_pool_id else None
                asked.append((id_, seeds, CrushQuery(text, reweights, pool.size, hashed, inputs)))
        answers = self._crushtool([question for _, _, question in asked])
        for (id_, seeds, question), raw in zip(asked, answers, strict=True):
            applied = functools.partial(self._upmaps.applied, self._mapping.pools[id_])
            first = question.inputs.start
            yield id_, {n: applied(n, raw[seed - first], out) for n, seed in seeds.items()}

    def _kind(self, pool_id: int) -> tuple[_Steps, int]:
        """Its rule, and the key of its weight set."""
        crush = self._mapping.crush
        steps = crush.rules[self._mapping.pools[pool_id].rule]
        return steps, pool_id if pool_id in crush.weight_sets else COMPAT

    def _write_text(self, rule: _Steps, weight_set: int) -> str:
        crush, buckets = self._mapping.crush, self._disks.topology.buckets
        try:
            weights = crush.weight_sets.get(weight_set, {})
            weights = grown_weight_set(weights, self._today.topology.buckets, buckets)
            return crush_text(crush, buckets, rule, weights)
        except (LookupError, ValueError) as error:
            raise CrushtoolError(f"the CRUSH map is not understood ({error!r:.100})") from None


def _holders(pool: PoolMapping, number: int, wanted: Osds, lost: Set[int], away: Set[int]) -> Osds:
    """The OSDs that have a group's data in the end, if CRUSH wants it on these."""
    now = pool.acting.get(number, pool.up[number])
    left = now if lost.isdisjoint(now) else tuple(HOLE if osd in lost else osd for osd in now)
    if now and len(left) - left.count(HOLE) < pool.needed and away.isdisjoint(wanted):
        # There is nothing to recover it from.
        return left
    if len(wanted) == pool.size and HOLE not in wanted:
        return wanted
    # Where CRUSH finds no place, Ceph goes on using an old one. The group is then `remapped` for
    # good, but has that copy. A chunk serves only in its own position.
    if pool.needed > 1:
        pairs = itertools.zip_longest(wanted, left, fillvalue=HOLE)
        return tuple(old if new == HOLE else new for new, old in pairs)
    return tuple(dict.fromkeys(placed_osds((*wanted, *left))))[: pool.size]


def _strays(pool: PoolMapping, number: int, holders: Osds, lost: Set[int]) -> Osds:
    """The old places of chunks that have moved. Ceph empties them only once the group is whole."""
    pairs = zip(pool.acting.get(number, pool.up[number]), holders, strict=False)
    return tuple(old for old, new in pairs if pool.needed > 1 and old != new and old not in lost)


def _seed(number: int, pgp_num: int) -> int:
    """Ceph's `stable_mod`. While a pool splits, a new group stays with its parent."""
    mask = (1 << (pgp_num - 1).bit_length()) - 1
    return number & mask if number & mask < pgp_num else number & mask >> 1
