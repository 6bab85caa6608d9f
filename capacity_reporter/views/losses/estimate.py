"""Where the copies are likely to go, without `crushtool`.

Every other copy stays where it is, so today's unevenness is kept. One that has lost its OSD is
shared by weight among the OSDs that the rule lets it go to.
"""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from capacity_reporter.disks.expected import expected_shares
from capacity_reporter.model.mapping import Crush, PoolMapping, RuleStep
from capacity_reporter.model.topology import OSD_TYPE, PoolRule, Step, Topology
from capacity_reporter.views.losses.aftermath import Aftermath, Disks
from capacity_reporter.views.losses.groups import Count, Groups, placed_osds

# CRUSH gives up after so many tries. With a higher chance of that, a count is not known.
_NEGLIGIBLE_CHANCE = 0.01


class _Place(NamedTuple):
    # The bucket in which the rule's last step chooses. CRUSH never goes back on an earlier step.
    scope: int
    # What that step chooses, which gets one copy of a group at most. It may be the OSD itself.
    domain: int


class _Rule:
    """A rule as it bears on a copy that has to move."""

    def __init__(
        self, disks: Disks, rule: PoolRule, crush: Crush, steps: tuple[RuleStep, ...]
    ) -> None:
        self.places: dict[int, _Place] = {}
        # By scope and by domain: the CRUSH weight, and that of the OSDs that are in.
        self.weight: dict[int, float] = defaultdict(float)
        self.weight_in: dict[int, float] = defaultdict(float)
        self.osd_weights: dict[int, float] = {}
        self.domain_count: Counter[int] = Counter()
        topology, is_plain = disks.topology, True
        for take in rule.takes:
            most = math.prod(step.number for step in take.steps)
            # What a rule chooses beyond the pool's size takes the place of a copy that fails.
            is_plain &= most <= take.copies or len(take.steps) == 1
            for scope, domain, weight in _domains(topology, take.item, take.steps):
                alive = topology.osd_weights(domain, weight)
                is_plain &= self.places.keys().isdisjoint(alive)
                self.places |= dict.fromkeys(alive, _Place(scope, domain))
                self.osd_weights |= alive
                self.domain_count[scope] += bool(alive)
                for item in {scope, domain}:
                    self.weight[item] += weight
                    self.weight_in[item] += sum(alive.values())
        values = {step.op: step.number for step in steps if step.op.startswith("set_")}
        self.is_plain = is_plain and not any("msr" in step.op for step in steps)
        self.tries = values.get("set_choose_tries") or crush.tunables.get("choose_total_tries", 19)
        self.leaves_holes = any(step.op.endswith("indep") for step in steps)
        descends_once = crush.tunables.get("chooseleaf_descend_once") or self.leaves_holes
        # How often CRUSH tries for an OSD in a domain before it tries another domain.
        self.leaf_tries = values.get("set_chooseleaf_tries") or (1 if descends_once else self.tries)


def _domains(
    topology: Topology, item: int, steps: tuple[Step, ...]
) -> Iterator[tuple[int, int, float]]:
    """Each domain of the last step, after its scope and before its weight."""
    for child, weight in topology.below(item, steps[0].type if steps else OSD_TYPE):
        if steps[1:] and child < 0:
            yield from _domains(topology, child, steps[1:])
        else:
            yield item, child, weight


class _Left:
    """What a loss leaves of a rule's domains."""

    def __init__(self, rule: _Rule, lost: Collection[int]) -> None:
        self.rule = rule
        self.weight, self.domain_count = rule.weight_in.copy(), rule.domain_count.copy()
        for osd in rule.places.keys() & lost:
            place = rule.places[osd]
            for item in {*place}:
                left = self.weight[item] - rule.osd_weights[osd]
                self.weight[item] = left if left > 1e-9 * rule.weight[item] else 0
            self.domain_count[place.scope] -= not self.weight[place.domain]


@dataclass
class _Moves:
    """One pool's displaced copies, as they are added up."""

    left: _Left
    shift: dict[int, float]
    chance_of_giving_up: float = 0.0

    def place(self, source: int, others: Collection[int], part: float, earlier: int) -> bool:
        """Share out a copy, after `earlier` ones in its scope. False if it has nowhere to go."""
        rule, weight = self.left.rule, self.left.weight
        scope, domain = rule.places[source]
        taken = {at[1] for osd in others if (at := rule.places.get(osd)) and at[0] == scope}
        free = weight[scope] - sum(map(weight.__getitem__, taken))
        if self.left.domain_count[scope] <= len(taken) + earlier or free <= 0:
            return False
        leaves = 1.0
        if rule.leaf_tries > 1 and weight[domain]:
            leaves = max(0, 1 - weight[domain] / rule.weight[domain]) ** (rule.leaf_tries - 1)
            self._pour((domain,), part * (1 - leaves) / weight[domain])
        self._pour((scope,), each := part * leaves / free)
        self._pour(taken, -each)
        # Those that go with it take their part of what is free.
        free *= 1 - earlier / (self.left.domain_count[scope] - len(taken))
        self.chance_of_giving_up += leaves * max(0, 1 - free / rule.weight[scope]) ** rule.tries
        return True

    def _pour(self, items: Iterable[int], for_each_weight: float) -> None:
        shift, weights = self.shift, self.left.rule.osd_weights
        for item in items:
            shift[item] += for_each_weight if item < 0 else for_each_weight * weights[item]


class Estimator:
    def __init__(self, groups: Groups, disks: Disks) -> None:
        self._groups, self._disks = groups, disks
        self._rule: Callable[[PoolRule, tuple[RuleStep, ...]], _Rule] = functools.cache(
            lambda rule, steps: _Rule(disks, rule, groups.mapping.crush, steps)
        )

    def after(self, lost: frozenset[int]) -> Aftermath:
        touched, damage, undersized, shifts = self._groups.touched_by(lost), {}, {}, {}
        left = functools.cache(lambda rule: _Left(rule, lost))
        for id_, pool in self._groups.pools.items():
            numbers, mapping = touched.get(id_, set()), pool.mapping
            damage[id_] = pool.damage(numbers, lost)
            # A copy that has no OSD today may get one that returns, or be on an old one.
            short = {n for n in pool.short if mapping.up[n] and n not in mapping.acting}
            short = set() if self._groups.away else short
            is_exact = len(short) == len(pool.short)
            if numbers:
                steps = self._groups.mapping.crush.rules[mapping.rule]
                rule = self._rule(_bare(self._disks.topology.rules[id_]), steps)
                moves = _Moves(left(rule), defaultdict(float))
                stuck = {n for n in numbers if not _move(mapping, n, pool.parts[n], lost, moves)}
                short |= stuck if rule.is_plain else set()
                # A whole upmap hides what CRUSH chose. Other upmaps, and chunks that change
                # places, leave old copies that may make up for a missing one.
                may_be_made_up = rule.leaves_holes or mapping.upmap_items or not rule.is_plain
                is_exact &= (
                    moves.chance_of_giving_up < _NEGLIGIBLE_CHANCE
                    and numbers.isdisjoint(mapping.upmaps)
                    and not (stuck and may_be_made_up)
                )
                shifts[id_] = moves.shift
            undersized[id_] = Count(len(short), is_exact)
        return Aftermath(self._disks, lost, damage, undersized, shifts, is_estimate=True)

    def with_new_disks(self, after: Aftermath, disks: Disks) -> Aftermath:
        """Each new OSD gets its expected share, and the old ones give that up in proportion."""
        grown = replace(after, disks=disks)
        expected = functools.cache(lambda then, rule: expected_shares(then.topology, rule).parts)
        undersized, shifts = dict(after.undersized), dict(after.shifts)
        for id_, pool in self._groups.pools.items():
            if disks.reaches[id_] == self._disks.reaches[id_]:
                continue
            old, new = (expected(then, _bare(disks.topology.rules[id_])) for then in (after, grown))
            shifts[id_] = shift = after.shifted({id_: 1})
            for osd, copies in new.items():
                share = pool.shares.get(osd, 0) + shift[osd]
                shift[osd] += share * (copies / old[osd] - 1) if old.get(osd) else copies
            if undersized[id_].at_least:
                undersized[id_] = Count(is_exact=False)
        return replace(grown, undersized=undersized, shifts=shifts)


def _bare(rule: PoolRule) -> PoolRule:
    """Without what is the pool's own, so that pools can share what is worked out."""
    return PoolRule(rule.size, rule.takes)


def _move(pool: PoolMapping, number: int, part: float, lost: frozenset[int], moves: _Moves) -> bool:
    """Move one group's copies. False if one of them has nowhere to go."""
    places, osds = moves.left.rule.places, placed_osds(pool.up[number])
    pairs = pool.upmap_items.get(number, ())[::-1]

    def undo(source: int, target: int, is_freed: bool = True) -> None:
        if target in osds and source in places:
            osds[osds.index(target)] = source
            moves.shift[target] -= part * is_freed
            moves.shift[source] += part

    # An upmap ends with either of its OSDs, and the copy is then where CRUSH put it.
    for pair in pairs:
        if not lost.isdisjoint(pair):
            undo(*pair)
    others = [osd for osd in osds if osd not in lost]
    scopes, is_whole = list[int](), True
    for osd in osds:
        if osd in lost and osd in places:
            is_whole &= moves.place(osd, others, part, scopes.count(places[osd].scope))
            scopes.append(places[osd].scope)
    # Ceph drops every upmap of a group that has a hole, and keeps the old chunks too.
    if not is_whole and moves.left.rule.leaves_holes:
        for pair in pairs:
            undo(*pair, is_freed=False)
    return is_whole
