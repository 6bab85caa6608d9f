"""The one verdict, which the page, `report`, `check` and `monitor` all give."""

import functools
import math
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model.census import PoolKey
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import IDLE_DAYS, Part
from capacity_reporter.usage.shared_disks import device_classes_of
from capacity_reporter.views.forecast import cluster as forecast
from capacity_reporter.views.forecast import words
from capacity_reporter.views.forecast.cluster import ClusterForecast, Options, Outlook, soonest
from capacity_reporter.views.forecast.history import Reading, histories
from capacity_reporter.views.forecast.rows import QuotaRow
from capacity_reporter.views.losses.by_rules import Changes
from capacity_reporter.views.losses.what_if import Studies, what_if_of
from capacity_reporter.views.losses.words import Fate, fates
from capacity_reporter.views.rebalance import surveyed as rebalance
from capacity_reporter.views.reclaim import surveyed as reclaim
from capacity_reporter.views.reclaim.freed import Gain
from capacity_reporter.views.verdict import concerns
from capacity_reporter.views.verdict.concerns import Concern
from capacity_reporter.views.verdict.rows import Action, DisksVerdict, Job, Urgency, Verdict
from capacity_reporter.views.verdict.steps import Steps

PARTS = (forecast.PARTS - {Part.QUOTAS}) | reclaim.PARTS | rebalance.PARTS | {Part.TYPE_RULES}
_FOR_DATES = Action(
    "history",
    "Keep a capture of each day, for dates.",
    "`capacity-reporter monitor` does that. Give its directory to `--from`.",
)


@dataclass(frozen=True)
class Standing:
    """One set of disks."""

    outlook: Outlook
    losses: Sequence[Fate]
    # The worst first.
    concerns: Sequence[Concern]

    @property
    def urgency(self) -> Urgency:
        return self.concerns[0].urgency if self.concerns else Urgency.NONE


class Assessment:
    """Judges the clusters of the survey that `studies` has, which is the latest of the `readings`.

    The urgency needs only Ceph. The steps take longer, and are worked out when they are asked for.
    """

    def __init__(
        self, studies: Studies, readings: Sequence[Reading], options: Options, now: datetime
    ) -> None:
        self._studies, survey = studies, studies.survey
        self.what_if, self.quotas = what_if_of(studies, Changes()), list[QuotaRow]()
        self.standings, self.failures = list[Standing](), list[str]()
        self.notes = list(self.what_if.notes)
        today, self.is_counted = max(now, survey.taken_at).date(), True
        self._concerns = list(stale := tuple(concerns.of_age(survey.taken_at, now)))
        for fsid, history in histories(readings, now).items():
            if fsid in survey.reports:
                cluster = ClusterForecast(history, studies, options)
                self.standings += (self._standing(o, stale, today) for o in cluster.outlooks())
                self.quotas += (quotas := list(cluster.quotas()))
                self._concerns += concerns.of_pools(survey.reports[fsid].layout, quotas, today)
                self.notes += words.on_left_out(cluster.left_out)
                self.is_counted &= cluster.is_complete
        self.standings.sort(key=lambda each: (-each.urgency, soonest(each.outlook.row)))
        self.quotas.sort(key=lambda q: (q.nearfull_date or date.max, -q.used_bytes / q.quota_bytes))
        self._concerns += (concern for each in self.standings for concern in each.concerns)
        if not (self.is_counted and self.standings):
            self._concerns.append(Concern(Urgency.SOON, "Not everything could be counted."))
        self._concerns.sort(key=lambda concern: -concern.urgency)
        self.urgency, self.headline, *_ = self._concerns[0] if self._concerns else self._all_clear()

    def verdict(self) -> Verdict:
        survey, actions = self._studies.survey, self._actions()
        problems = (*problems_of(survey, PARTS), *self._unknown_limits(), *self.failures)
        return Verdict(
            urgency=self.urgency,
            headline=self.headline,
            actions=actions,
            disks=tuple(map(self.row_of, self.standings)),
            counted_at=survey.counted_at,
            complete=not problems,
            problems=tuple(dict.fromkeys(problems)),
        )

    def row_of(self, standing: Standing) -> DisksVerdict:
        row, disks = standing.outlook.row, standing.outlook.disks
        room = standing.outlook.headroom.size_bytes
        found = [(self.gains or {}).get(key, Gain()) for key in disks.keys]
        sums = {
            key: None if self.gains is None else sum(getattr(gain, key) for gain in found)
            for key in Gain._fields
        }
        return DisksVerdict(
            name=row.name,
            fsid=row.fsid,
            urgency=standing.urgency,
            recoverable_bytes=math.floor(room) if room < math.inf else None,
            worst_loss=row.worst_loss,
            fullest_osd_use=row.fullest_osd_use,
            title=disks.title,
            device_classes=device_classes_of(disks.pools),
            pools=row.pools,
            headline=standing.concerns[0].headline if standing.concerns else None,
            unused_bytes=sums["unused_bytes"],
            ask_bytes=sums["ask_bytes"],
            waiting_bytes=sums["waiting_bytes"],
        )

    @functools.cached_property
    def gains(self) -> Mapping[PoolKey, Gain] | None:
        """What `reclaim` finds. None if it could not look."""
        survey = self._studies.survey
        try:
            return (
                reclaim.Leftovers(survey, IDLE_DAYS).gains if survey.has(reclaim.NEEDED) else None
            )
        except CapacityReporterError as error:
            self.failures.append(str(error))
            return None

    def _standing(self, outlook: Outlook, stale: Sequence[Concern], today: date) -> Standing:
        row = outlook.row
        own = [
            each for each in self.what_if.pools if each.fsid == row.fsid and each.name in row.pools
        ]
        losses = list(fates(own, self._studies.survey.topologies, Changes()))
        found = [*stale, *concerns.of_disks(outlook, losses, today)]
        return Standing(outlook, losses, sorted(found, key=lambda each: -each.urgency))

    def _actions(self) -> tuple[Action, ...]:
        outlooks = [each.outlook for each in self.standings]
        crowded = [s.outlook for s in self.standings if any(c.needs_room for c in s.concerns)]
        steps = Steps(self._studies, outlooks, crowded, self.gains)
        actions = list(steps.actions())
        # A new host is a new failure domain too.
        done = {
            concern.action
            for each in self.standings
            if (each.outlook.row.fsid, each.outlook.row.name) in steps.with_new_hosts
            for concern in each.concerns
            if concern.needs_a_host
        }
        actions += (c.action for c in self._concerns if c.action and c.action not in done)
        actions += [_FOR_DATES] * any(outlook.trend is None for outlook in outlooks)
        once = {action.summary: action for action in actions}.values()
        return tuple(sorted(once, key=lambda each: typing.get_args(Job).index(each.kind)))

    def _unknown_limits(self) -> Iterator[str]:
        for each in self.standings:
            if not self._studies.of(each.outlook.row.fsid):
                yield (
                    f"it is unknown how much {each.outlook.disks.title} could recover from, as the "
                    "placement groups were not read"
                )

    def _all_clear(self) -> Concern:
        use = max(each.outlook.row.fullest_osd_use or 0 for each in self.standings)
        recovers = ", and Ceph would recover from the worst loss" * all(
            s.losses for s in self.standings
        )
        row = self.standings[0].outlook.row
        first, lasts = soonest(row)[0], ""
        if first != date.max:
            span = words.span_text((first - row.counted_at.date()).days)
            lasts = f" There is room for {span} or more."
        return Concern(Urgency.NONE, f"The fullest disk is {use:.0%} full{recovers}.{lasts}")
