"""The search for each pool's worst losses.

Every candidate is estimated, which is quick. `crushtool` is then asked about those that may be the
worst, the likeliest first, until none is left or a fixed amount of work is done. That amount is
counted and not timed, so that a capture gives the same answer anywhere.
"""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capacity_reporter.disks.edits import plain_name
from capacity_reporter.model.topology import OSD_TYPE, Take
from capacity_reporter.views.losses.aftermath import Aftermath, Data, Outcome, PoolEffect
from capacity_reporter.views.losses.by_rules import names_in
from capacity_reporter.views.losses.study import Study

# Is told how much of the work is done, from 0 to 1.
Progress = Callable[[float], None]
# In copies placed by crushtool: about ten seconds of one core.
WORK = 1_200_000
# In a larger set of disks, only the OSD that holds the most in each host is a candidate.
_MOST_OSDS_TRIED = 300
_HOST = "host"
# Ceph's mon_osd_down_out_subtree_limit, by default: it marks no such bucket out, nor a larger one.
_NEVER_MARKED_OUT = "rack"
_PART_FOR_ESTIMATES = 0.4
_SEVERITY = {outcome: -position for position, outcome in enumerate(Outcome)}


class Domain(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class Worst:
    """Both by pool id. A pool that has no such loss is left out."""

    domains: Mapping[int, tuple[Domain, Aftermath]]
    backfilled: Mapping[int, tuple[Domain, Aftermath]]
    # How many losses that might be worse were only estimated, for lack of time.
    unchecked: int


class _Tried(NamedTuple):
    after: Aftermath
    results: dict[int, PoolEffect]


@dataclass
class _Goal:
    """The worst of some candidates for one pool."""

    pool_id: int
    candidates: list[Domain]
    # Only the fill counts for a loss that is backfilled.
    is_by_fill: bool
    tried: Mapping[Domain, _Tried] = field(repr=False)

    def __post_init__(self) -> None:
        # By the estimates alone.
        self.likeliest = max(self.candidates, key=self.badness)

    def badness(self, candidate: Domain) -> tuple[float, ...]:
        result = self.tried[candidate].results[self.pool_id]
        fill = result.fullest.use or 0
        return (
            (fill,) if self.is_by_fill else (_SEVERITY[result.outcome], result.lost.at_least, fill)
        )

    def _at_worst(self, candidate: Domain) -> tuple[float, ...]:
        result = self.tried[candidate].results[self.pool_id]
        fill, outcome = result.fullest.at_most, result.outcome
        if not result.undersized.is_exact:
            outcome = max(outcome, Outcome.STAYS_SHORT, key=_SEVERITY.__getitem__)
        elif outcome is Outcome.UNKNOWN:
            outcome = Outcome.TOO_FULL
        return (fill,) if self.is_by_fill else (_SEVERITY[outcome], result.lost.at_least, fill)

    def checked(self) -> list[Domain]:
        return [each for each in self.candidates if not self.tried[each].after.is_estimate]

    def open(self) -> list[Domain]:
        """Those that crushtool might yet show to be the worst."""
        best = max(map(self.badness, self.checked()), default=None)
        estimated = (each for each in self.candidates if self.tried[each].after.is_estimate)
        return [each for each in estimated if best is None or self._at_worst(each) > best]

    def worst(self) -> tuple[Domain, Aftermath]:
        """Once the likeliest is checked, an estimate wins only with a worse outcome."""
        checked = self.checked()
        found = max(checked if self.likeliest in checked else self.candidates, key=self.badness)
        if rival := max(self.open(), key=self.badness, default=None):
            theirs, ours = (self.tried[c].results[self.pool_id].outcome for c in (rival, found))
            if _SEVERITY[theirs] > _SEVERITY[ours] and self.badness(rival) > self.badness(found):
                found = rival
        return found, self.tried[found].after


def worst_losses(
    study: Study,
    progress: Progress = lambda _done: None,
    data: Data | None = None,
    only_backfilled: bool = False,
    work: int = WORK,
    only_pools: Collection[int] | None = None,
) -> Worst:
    """Find the losses of disks that would be worst for each pool that may hold images.

    Every candidate is estimated, and `crushtool` then checks the likeliest until `work` is spent.
    It goes by today's data, unless other `data` is given.
    """
    layout, rules, data = study.report.layout, study.topology.rules, data or study.data
    pools = sorted(layout.pools, key=lambda pool: -pool.raw_used_bytes)
    ids = [pool.id for pool in pools if pool.may_hold_images and pool.id in rules]
    ids = [id_ for id_ in ids if only_pools is None or id_ in only_pools]
    finder = _Candidates(study)
    wanted = {(id_, True): finder.marked_out(rules[id_].takes) for id_ in ids}
    if not only_backfilled:
        wanted |= {(id_, False): finder.domains(rules[id_].takes) for id_ in ids}

    def trial(after: Aftermath) -> _Tried:
        use = data.use(after)
        return _Tried(after, {id_: PoolEffect.of(id_, after, use) for id_ in ids})

    every, tried = dict.fromkeys(each for own in wanted.values() for each in own), {}
    for candidate in every:
        tried[candidate] = trial(study.estimate([candidate.name]))
        progress(_PART_FOR_ESTIMATES * len(tried) / len(every))
    goals: list[_Goal] = []
    for id_ in ids:
        backfilled = [c for c in wanted[id_, True] if _is_backfilled(id_, tried[c].after)]
        for own, is_by_fill in ((backfilled, True), (wanted.get((id_, False), []), False)):
            goals += [_Goal(id_, own, is_by_fill, tried)] if own else []

    # However large the cluster is, its largest pool's two answers are checked.
    spent, always = 0, {goal.likeliest for goal in goals if goal.pool_id == goals[0].pool_id}
    for candidate in _in_turn(study, goals):
        spent += study.cost_of(candidate.name)
        if spent > work and candidate not in always:
            break
        tried[candidate] = trial(study.after([candidate.name]))
        progress(_PART_FOR_ESTIMATES + (1 - _PART_FOR_ESTIMATES) * min(1, spent / work))
    progress(1)
    return Worst(
        {goal.pool_id: goal.worst() for goal in goals if not goal.is_by_fill},
        {goal.pool_id: goal.worst() for goal in goals if goal.is_by_fill},
        0 if study.why_estimated else len({each for goal in goals for each in goal.open()}),
    )


def _in_turn(study: Study, goals: list[_Goal]) -> Iterator[Domain]:
    """Each goal's likeliest candidate, and then round after round its likeliest open one."""
    for likeliest in dict.fromkeys(goal.likeliest for goal in goals):
        if not study.why_estimated:
            yield likeliest
    while goals and not study.why_estimated:
        unsettled = []
        for goal in goals:
            if not study.why_estimated and (open_ := goal.open()):
                unsettled.append(goal)
                yield max(open_, key=goal.badness)
        goals = unsettled


def _is_backfilled(pool_id: int, after: Aftermath) -> bool:
    """Whether the pool's data outlives the loss, and any pool's then moves to its disks."""
    own = after.disks.reaches[pool_id]
    gets_data = any(own is osds or not own.isdisjoint(osds) for osds in after.backfilled_reaches)
    return gets_data and not after.damage[pool_id].lost.at_least


class _Candidates:
    def __init__(self, study: Study) -> None:
        self._study, self._names = study, names_in(study.topology)
        self._held: Counter[int] = Counter()
        for id_, pool in study.groups.pools.items():
            size = study.report.layout.pools_by_id[id_].raw_used_bytes / pool.mapping.size or 1
            self._held.update({osd: share * size for osd, share in pool.shares.items()})
        self._below: Callable[[int, str], list[Domain]] = functools.cache(self._find_below)

    def domains(self, takes: tuple[Take, ...]) -> list[Domain]:
        """The rule's failure domains. A host fails as one, even if the rule takes no notice."""
        topology, found = self._study.topology, []
        roots = {plain_name(topology, take.item): take.item for take in takes if take.item < 0}
        if len(roots) > 1:
            found += [Domain(name, topology.buckets[item].type) for name, item in roots.items()]
        for take in takes:
            found += self._below(take.item, take.steps[0].type if take.steps else OSD_TYPE)
        hosts = {host: None for take in takes for host in self._below(take.item, _HOST)}
        found += hosts if len(hosts) > 1 else ()
        return [each for each in dict.fromkeys(found) if each.name in self._names]

    def marked_out(self, takes: tuple[Take, ...]) -> list[Domain]:
        """What Ceph marks out by itself once it is down: OSDs, hosts, and all else below a rack."""
        types = self._study.groups.mapping.crush.types
        limit = types.index(_NEVER_MARKED_OUT) if _NEVER_MARKED_OUT in types else 0
        kinds = dict.fromkeys((*types[1:limit], _HOST, OSD_TYPE))
        found = (each for kind in kinds for take in takes for each in self._below(take.item, kind))
        return [each for each in dict.fromkeys(found) if each.name in self._names]

    def _find_below(self, root: int, kind: str) -> list[Domain]:
        topology, weights = self._study.topology, self._study.disks.weights
        if kind != OSD_TYPE:
            items = [item for item, _ in topology.below(root, kind) if weights(item)]
        elif len(items := list(weights(root))) > _MOST_OSDS_TRIED:
            hosts = [list(weights(host)) for host, _ in topology.below(root, _HOST)]
            most_first = functools.partial(sorted, key=lambda osd: -self._held[osd])
            largest = [osd for osds in hosts for osd in most_first(osds)[:1]]
            items = most_first(largest or items)[:_MOST_OSDS_TRIED]
        return [Domain(plain_name(topology, item), kind) for item in items]
