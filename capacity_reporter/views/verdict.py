"""What the page leads with: for each set of disks how it stands, and what to do first."""

import enum
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from capacity_reporter.model.census import PoolKey
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.report import Report
from capacity_reporter.text import human_bytes, pools_named
from capacity_reporter.views.forecast import words
from capacity_reporter.views.forecast.cluster import ClusterForecast, Options, Outlook, soonest
from capacity_reporter.views.forecast.history import Reading, histories
from capacity_reporter.views.forecast.rows import QuotaRow
from capacity_reporter.views.losses import words as loss_words
from capacity_reporter.views.losses.aftermath import Outcome
from capacity_reporter.views.losses.by_rules import Changes
from capacity_reporter.views.losses.rows import WhatIfRow
from capacity_reporter.views.losses.what_if import Studies, what_if_of
from capacity_reporter.views.reclaim.freed import Gain, disks_after

# About as long as it takes to buy hosts.
_SOON = timedelta(days=90)
# With no history, this near to the nearfull ratio counts as soon.
_NEAR = 0.05


class Urgency(enum.IntEnum):
    NOW = 0
    SOON = 1
    NONE = 2


class Concern(NamedTuple):
    urgency: Urgency
    headline: str
    # In their order.
    actions: tuple[str, ...]


@dataclass(frozen=True)
class DisksVerdict:
    """One set of disks."""

    outlook: Outlook
    losses: Sequence[loss_words.Fate]
    # None if it was not looked for.
    freeable: str | None
    # The worst first.
    concerns: Sequence[Concern]

    @property
    def urgency(self) -> Urgency:
        return self.concerns[0].urgency if self.concerns else Urgency.NONE


@dataclass(frozen=True)
class Verdict:
    urgency: Urgency
    headline: str
    actions: Sequence[str]
    # The worst first.
    disks: Sequence[DisksVerdict]
    quotas: Sequence[QuotaRow]
    # The rows of `what-if`.
    losses: Sequence[WhatIfRow]
    notes: Sequence[str]


def verdict_of(
    studies: Studies,
    readings: Sequence[Reading],
    options: Options,
    gains: Mapping[PoolKey, Gain] | None,
) -> Verdict:
    """Judge how each set of disks stands, and put what to do in order of urgency.

    It covers the clusters of the survey that `studies` has, which is the latest of the `readings`.
    """
    survey, answer = studies.survey, what_if_of(studies, Changes())
    standings, quotas, concerns, is_complete = (
        list[DisksVerdict](),
        list[QuotaRow](),
        list[Concern](),
        True,
    )
    for fsid, history in histories(readings).items():
        if report := survey.reports.get(fsid):
            cluster = ClusterForecast(history, studies, options)
            for outlook in cluster.outlooks():
                own = [r for r in answer.pools if r.fsid == fsid and r.name in outlook.row.pools]
                losses = list(loss_words.fates(own, survey.topologies, Changes()))
                standings.append(_standing(outlook, report, losses, gains))
            quotas += (own_quotas := list(cluster.quotas()))
            concerns += _of_pools(report.layout, own_quotas)
            is_complete &= cluster.is_complete
    standings.sort(key=lambda each: (each.urgency, soonest(each.outlook.row)))
    concerns += (concern for each in standings for concern in each.concerns)
    if not (is_complete and standings):
        concerns.append(Concern(Urgency.SOON, "Not everything could be counted.", ()))
    concerns.sort(key=lambda concern: concern.urgency)
    actions = [action for concern in concerns for action in concern.actions]
    actions += (
        line for s in standings if s.outlook.row.hosts_to_add for line in _to_buy(s.outlook)
    )
    if any(each.outlook.trend is None for each in standings):
        actions.append("Take a capture every day, and give the directory to `--from` for dates.")
    urgency, headline, _ = concerns[0] if concerns else _all_clear(standings)
    quotas.sort(
        key=lambda row: (
            row.nearfull_date or date.max,
            -row.used_bytes / row.quota_bytes,
        )
    )
    return Verdict(
        urgency,
        headline,
        list(dict.fromkeys(actions)),
        standings,
        quotas,
        answer.pools,
        answer.notes,
    )


def _all_clear(standings: Sequence[DisksVerdict]) -> Concern:
    use = max(each.outlook.row.fullest_osd_use or 0 for each in standings)
    recovers = ", and Ceph would recover from the worst loss" * all(s.losses for s in standings)
    row = standings[0].outlook.row
    first, lasts = soonest(row)[0], ""
    if first != date.max:
        lasts = f" There is room for {words.span_text((first - row.counted_at.date()).days)}."
    return Concern(Urgency.NONE, f"The fullest disk is {use:.0%} full{recovers}.{lasts}", ())


def _of_pools(layout: Layout, quotas: Sequence[QuotaRow]) -> Iterator[Concern]:
    if full := [pool.name for pool in layout.pools if pool.full and pool.may_hold_images]:
        remedy = "Delete data, or raise what is full: the warnings below say which."
        yield Concern(Urgency.NOW, f"Ceph has stopped writes to {pools_named(full)}.", (remedy,))
    for urgency, within, state in (
        (Urgency.NOW, timedelta(0), "is nearly used up"),
        (Urgency.SOON, _SOON, f"will be nearly used up within {_SOON.days} days"),
    ):
        dated = ((q.name, q.nearfull_date - q.counted_at.date()) for q in quotas if q.nearfull_date)
        if names := [name for name, left in dated if left <= within]:
            remedy = f"Raise the quota of {pools_named(names)} if the disks have room."
            yield Concern(urgency, f"The quota of {pools_named(names)} {state}.", (remedy,))
            return


def _standing(
    outlook: Outlook,
    report: Report,
    losses: Sequence[loss_words.Fate],
    gains: Mapping[PoolKey, Gain] | None,
) -> DisksVerdict:
    row, layout = outlook.row, report.layout
    freeable, to_free = (None, []) if gains is None else _freeable(outlook, report, gains)
    concerns = [*_of_room(outlook, layout, (*to_free, *_to_buy(outlook))), *_of_losses(losses)]
    if (
        row.safe_ratio
        and row.safe_ratio_working
        and row.safe_ratio_working.ratio_now > row.safe_ratio
    ):
        safe = words.limit_text(row.safe_ratio)
        headline = f"More is provisioned on the disks of {pools_named(row.pools)} than is safe."
        action = (
            f"Provision no more in {pools_named(row.pools)}: the ratio is "
            f"{row.safe_ratio_working.ratio_now:.2f}x, and the safe one is about {safe}."
        )
        concerns.append(Concern(Urgency.SOON, headline, (action,)))
    return DisksVerdict(outlook, losses, freeable, sorted(concerns, key=lambda each: each.urgency))


def _of_room(outlook: Outlook, layout: Layout, actions: tuple[str, ...]) -> Iterator[Concern]:
    row = outlook.row
    today, use = row.counted_at.date(), row.fullest_osd_use or 0
    disks = f"The disks of {pools_named(row.pools)} are"
    stuck = f"too full to recover from the loss of {row.worst_loss}"
    first = min(filter(None, (row.nearfull_date, row.unrecoverable_date)), default=None)
    if row.unrecoverable_date == today:
        yield Concern(Urgency.NOW, f"{disks} {use:.0%} full, which is {stuck}.", actions)
    elif row.nearfull_date == today:
        yield Concern(Urgency.NOW, f"{disks} nearly full, at {use:.0%}.", actions)
    elif (
        first
        and min(filter(None, (first, row.nearfull_earliest, row.unrecoverable_earliest))) - today
        <= _SOON
    ):
        state = "nearly full" if first == row.nearfull_date else stuck
        left = words.span_text((first - today).days)
        yield Concern(
            Urgency.SOON, f"{disks} {use:.0%} full, and in about {left} {state}.", actions
        )
    elif use >= layout.nearfull_ratio - _NEAR:
        limit = f"{layout.nearfull_ratio:.0%}"
        yield Concern(Urgency.SOON, f"{disks} {use:.0%} full. Ceph warns at {limit}.", actions)


def _of_losses(losses: Sequence[loss_words.Fate]) -> Iterator[Concern]:
    for loss in losses:
        pools = pools_named(loss.pools)
        urgency, result, action = {
            Outcome.DATA_LOST: (
                Urgency.NOW,
                f"would destroy data in {pools}",
                f"Give {pools} more copies, or a CRUSH rule that keeps them further apart.",
            ),
            Outcome.IO_STOPS: (
                Urgency.SOON,
                f"would stop I/O in {pools}",
                f"Give {pools} more copies than min_size, in more failure domains.",
            ),
            Outcome.STAYS_SHORT: (
                Urgency.SOON,
                f"would leave {pools} short of a copy",
                f"Add a failure domain, so that the copies of {loss.lost} have somewhere to go.",
            ),
            Outcome.TOO_FULL: (Urgency.NOW, f"would overfill the disks of {pools}", None),
            Outcome.UNKNOWN: (Urgency.SOON, f"is one that {pools} may not recover from", None),
        }.get(loss.outcome, (Urgency.NONE, "", None))
        if result:
            yield Concern(
                urgency, f"The loss of {loss.lost} {result}.", (action,) if action else ()
            )


def _to_buy(outlook: Outlook) -> Iterator[str]:
    row, pools = outlook.row, pools_named(outlook.row.pools)
    if row.hosts_to_add:
        yield f"{words.purchase(row)} That is for {pools}."
    elif row.hosts_needed_today:
        hosts = f"{row.hosts_needed_today:,} host{'s' * (row.hosts_needed_today > 1)}"
        yield f"Add at least {hosts} like the present ones, for what is in {pools} today."
    elif row.hosts_to_add is None:
        yield f"Plan more disks for {pools}. `capacity-reporter what-if --add-osd` shows the gain."


def _freeable(
    outlook: Outlook, report: Report, gains: Mapping[PoolKey, Gain]
) -> tuple[str, list[str]]:
    """What can be freed, and the actions that do it."""
    row, pools = outlook.row, report.layout.pools_by_name
    own = [gains.get((row.fsid, pools[name].id), Gain()) for name in row.pools]
    count, unused, ask = map(sum, zip(*own, strict=True))
    if not unused and not ask:
        return f"{count:,} leftovers, of no known size." if count else "Nothing was found.", []
    amounts = [f"{human_bytes(unused)} that nothing uses"] * bool(unused)
    amounts += [f"{human_bytes(ask)} to ask the owners about"] * bool(ask)
    text = f"Up to {', and '.join(amounts)}."
    after = next((each for each in disks_after(report, gains) if each.name == row.name), None)
    if after and after.after_all is not None:
        text += f" At best the fullest disk would then be {after.after_all:.0%} full."
    action = (
        f"Free up to {amounts[0]} in {pools_named(row.pools)}. `capacity-reporter reclaim` "
        "lists it, with the commands."
    )
    return text, [action]
