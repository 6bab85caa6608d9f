"""The answer of `what-if`: each pool before and after a change, or after its worst losses."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from capacity_reporter.disks.placing import placed
from capacity_reporter.model.mapping import Crushtool
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Shares, Topology
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.problems import Problems
from capacity_reporter.views.losses import by_rules, words
from capacity_reporter.views.losses.aftermath import Aftermath, Outcome, PoolEffect
from capacity_reporter.views.losses.by_rules import Changes
from capacity_reporter.views.losses.names import by_cluster
from capacity_reporter.views.losses.recovery import Recovery
from capacity_reporter.views.losses.rows import After, PoolState, WhatIf, WhatIfRow
from capacity_reporter.views.losses.study import Study
from capacity_reporter.views.losses.worst import Domain, Progress, worst_losses

State = TypeVar("State", bound=PoolState)
PARTS = frozenset({Part.MAPPINGS})
# Shares are whole numbers.
_WHOLE_POOL = 2**24
_NEEDS_COUNT = ("committed_bytes", "available_bytes", "limiting_osd")
_RATIOS = ("own_ratio", "storage_ratio", "virtual_usage_ratio")


# By pool id.
_Afters = Mapping[int, After]
_Losses = Mapping[int, tuple[Domain, After]]


class Studies:
    """A survey's clusters. What one view has worked out is kept for the next."""

    def __init__(
        self, survey: Survey, crushtool: Crushtool | None, progress: Progress = lambda _done: None
    ) -> None:
        self.survey, self.progress, self._crushtool = survey, progress, crushtool
        self.of: Callable[[str], Study | None] = functools.cache(
            lambda fsid: Study.of(survey, fsid, crushtool)
        )
        self.worst = functools.cache(lambda study: worst_losses(study, progress))
        self.recovery: Callable[[str], Recovery | None] = functools.cache(self._recovery)

    def of_another(self, survey: Survey) -> "Studies":
        return Studies(survey, self._crushtool)

    def _recovery(self, fsid: str) -> Recovery | None:
        study = self.of(fsid)
        return Recovery(study, functools.partial(self.worst, study)) if study else None


def what_if_of(studies: Studies, asked: Changes) -> WhatIf:
    """Work out each pool's numbers before and after the changes that were asked for.

    With no change asked for, each pool's `after` is that of its worst failure domain.
    """
    survey, rows, notes = studies.survey, list[WhatIfRow](), list[str]()
    changes = by_cluster(asked, survey) if asked != Changes() else {}
    for fsid, report in survey.reports.items():
        topology, study = survey.topologies[fsid], studies.of(fsid)
        afters: _Afters = {}
        domains: _Losses = {}
        backfilled: _Losses = {}
        own = changes.get(fsid, Changes())
        if not study:
            notes.append(words.NO_MAPPING)
            afters = _without_groups(report, topology, own)
            domains = {} if changes else _worst_without_groups(report, topology)
        else:
            after = study.after(own.without, own.add_like)
            states = functools.cache(functools.partial(_afters, study, own))
            if not changes:
                worst = studies.worst(study)
                domains, backfilled = (
                    {id_: (loss, states(then)[id_]) for id_, (loss, then) in found.items()}
                    for found in (worst.domains, worst.backfilled)
                )
                notes += words.on_search(study, worst)
            afters = states(after)
            notes += words.on_study(study) if not changes or own.without or own.add_like else ()
            notes += words.on_change(study, own, after)
        rows += _rows(report, topology, afters, domains, backfilled)
    return WhatIf(rows, list(dict.fromkeys(notes)), problems_of(survey, PARTS))


def _rows(
    report: Report, topology: Topology, afters: _Afters, domains: _Losses, backfilled: _Losses
) -> Iterator[WhatIfRow]:
    even, problems = by_rules.evened_out(report, topology), Problems(report.layout, report.counts)
    for id_, before in _today(report, topology).items():
        pool, is_counted = report.layout.pools_by_id[id_], id_ in report.counts
        domain, after = domains.get(id_, (None, afters[id_]))
        loss, after_loss = backfilled.get(id_, (None, None))
        yield WhatIfRow(
            name=pool.name,
            before=_as_known(before, is_counted),
            after=_as_known(after, is_counted),
            fsid=report.layout.fsid,
            worst_loss=domain.name if domain else None,
            worst_loss_type=domain.type if domain else None,
            storage_ratio_if_balanced=even[id_].storage_ratio if is_counted else None,
            complete=not problems.of(pool),
            problems=tuple(problems.of(pool)),
            worst_backfilled_loss=loss.name if loss else None,
            worst_backfilled_loss_type=loss.type if loss else None,
            after_backfilled=after_loss and _as_known(after_loss, is_counted),
        )


def _as_known(state: State, is_counted: bool) -> State:
    """A pool that could not be read is never shown as empty."""
    unknown: dict[str, Any] = dict.fromkeys(() if is_counted else (*_NEEDS_COUNT, *_RATIOS))
    return replace(state, **unknown)


def _today(report: Report, topology: Topology) -> dict[int, PoolState]:
    """With the fill that `scan` shows."""
    fill, states = Fill(report.layout), by_rules.states(report, topology)
    for id_, state in states.items():
        use = fill.fullest_osd_use(report.layout.pools_by_id[id_])
        fits = use is not None and use < topology.backfillfull_ratio
        states[id_] = replace(state, fullest_osd_use=use, recoverable=fits and not state.problems)
    return states


def _afters(study: Study, changes: Changes, after: Aftermath) -> _Afters:
    report, pools = study.report, study.report.layout.pools_by_name
    written = {pools[name].id: size for name, size in changes.write.items()}
    data = study.data_with(written) if written else study.data
    use, balanced = data.use(after), data.use_if_balanced(after)
    afters = {}
    for id_, state in _promises(study, changes, after).items():
        if id_ not in study.groups.pools:
            afters[id_] = _unknown(state, Outcome.UNKNOWN, None)
            continue
        result, pool = PoolEffect.of(id_, after, use), report.layout.pools_by_id[id_]
        quota = changes.quota.get(pool.name, pool.quota_bytes)
        outcome, problems = result.outcome, state.problems
        if problems and outcome in (Outcome.RECOVERS, Outcome.UNKNOWN):
            outcome = Outcome.STAYS_SHORT
        if id_ in written and 0 < quota <= pool.counted_bytes + written[id_]:
            problems += ("its quota would be full; raise it",)
            outcome = (
                Outcome.TOO_FULL if outcome in (Outcome.RECOVERS, Outcome.UNKNOWN) else outcome
            )
        recoverable = result.is_recoverable and not problems
        state = replace(state, fullest_osd_use=result.fullest.use, problems=problems)
        afters[id_] = After(
            **vars(replace(state, recoverable=recoverable)),
            remapped_by="estimate" if after.is_estimate_for(id_) else "crushtool",
            lost_pgs=result.lost.value,
            inactive_pgs=result.inactive.value,
            undersized_pgs=result.undersized.value,
            pg_count=len(study.groups.pools[id_].parts),
            outcome=outcome.value,
            fullest_osd=result.fullest.osd,
            fullest_osd_use_if_balanced=balanced.fullest(after.disks.reaches[id_]).use,
        )
    return afters


def _promises(study: Study, changes: Changes, after: Aftermath) -> dict[int, PoolState]:
    """The ratios. After a loss they are those that `scan` will show once recovery has ended."""
    report, topology = study.report, study.topology
    spared = by_rules.states(report, topology, replace(changes, without=()))
    if not after.lost:
        return spared
    if changes.add_like:
        return _no_gain(by_rules.states(report, topology, changes), spared)
    rules, touched = dict(topology.rules), set()
    for id_, pool in study.groups.pools.items():
        if not after.lost.isdisjoint(study.disks.reaches[id_]):
            touched.add(id_)
            shares = after.shifted({id_: 1})
            for osd, share in pool.shares.items():
                shares[osd] += share
            parts = {o: round(s * _WHOLE_POOL) for o, s in shares.items() if o not in after.lost}
            held = {osd: part for osd, part in parts.items() if part > 0}
            rules[id_] = replace(rules[id_], measured=Shares(held, _WHOLE_POOL * rules[id_].size))
    changed = replace(after.topology, rules=rules)
    remapped = replace(report, layout=placed(report.layout, changed))
    states = by_rules.states(remapped, changed, replace(changes, without=()))
    states |= {id_: replace(states[id_], placement="expected") for id_ in touched & states.keys()}
    return _no_gain(states, spared)


def _no_gain(states: dict[int, PoolState], spared: Mapping[int, PoolState]) -> dict[int, PoolState]:
    """A loss may take the OSD that limits a pool, or leave it fewer copies. Neither adds room."""

    def no_better(state: PoolState, other: PoolState) -> PoolState:
        ratios: dict[str, Any] = {}
        for name in _RATIOS:
            both = getattr(state, name), getattr(other, name)
            ratios[name] = None if None in both else max(both)
        room = min(state.room_bytes, other.room_bytes)
        available = min(state.available_bytes or 0, other.available_bytes or 0)
        return replace(state, room_bytes=room, available_bytes=available, **ratios)

    return {id_: no_better(state, spared[id_]) for id_, state in states.items()}


def _without_groups(report: Report, topology: Topology, changes: Changes) -> _Afters:
    """All that can be said from the rules alone: the even spread, as uneven as it is today."""
    today, even = _today(report, topology), by_rules.evened_out(report, topology)
    spared = by_rules.states(report, topology, replace(changes, without=()))
    balanced, afters = by_rules.evened_out(report, topology, changes), {}
    for id_, state in _no_gain(by_rules.states(report, topology, changes), spared).items():
        use = if_balanced = balanced[id_].fullest_osd_use
        if use is not None and (now := today[id_].fullest_osd_use) and even[id_].fullest_osd_use:
            use *= now / (even[id_].fullest_osd_use or now)
        outcome = Outcome.UNKNOWN if changes.without else Outcome.RECOVERS
        if state.problems:
            outcome = Outcome.STAYS_SHORT
        elif use is None or use >= topology.backfillfull_ratio:
            outcome = Outcome.UNKNOWN if use is None else Outcome.TOO_FULL
        afters[id_] = _unknown(replace(state, fullest_osd_use=use), outcome, if_balanced)
    return afters


def _worst_without_groups(report: Report, topology: Topology) -> _Losses:
    afters = functools.cache(lambda name: _without_groups(report, topology, Changes((name,))))
    return {
        id_: (Domain(loss.domain, loss.type), afters(loss.domain)[id_])
        for id_, loss in by_rules.worst_losses(report, topology).items()
    }


def _unknown(state: PoolState, outcome: Outcome, if_balanced: float | None) -> After:
    return After(
        **vars(replace(state, recoverable=outcome is Outcome.RECOVERS)),
        remapped_by="estimate",
        lost_pgs=None,
        inactive_pgs=None,
        undersized_pgs=None,
        pg_count=None,
        outcome=outcome.value,
        fullest_osd=None,
        fullest_osd_use_if_balanced=if_balanced,
    )
