"""The forecast for each set of disks and each quota."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.layout import Pool
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import OWNER_PARTS, Part, Survey
from capacity_reporter.usage.problems import Problems
from capacity_reporter.usage.ratios import committed_by_pool
from capacity_reporter.views.forecast import cleaning, projects
from capacity_reporter.views.forecast.cleaning import Point
from capacity_reporter.views.forecast.history import (
    FAR_OFF,
    History,
    Reading,
    as_left_out,
    histories,
)
from capacity_reporter.views.forecast.image_sums import OLD, Holdings, ImageSums
from capacity_reporter.views.forecast.promised import promised_on
from capacity_reporter.views.forecast.purchase import Additions, Buyer
from capacity_reporter.views.forecast.ratio import (
    LEAST_OLD_IMAGES,
    ImageFill,
    SafeRatios,
    fill_of_old_images,
)
from capacity_reporter.views.forecast.rows import (
    DisksRow,
    Forecast,
    LargestProject,
    LeftOut,
    QuotaRow,
    TrackRecord,
)
from capacity_reporter.views.forecast.trend import Pace, Trend, trend_of
from capacity_reporter.views.forecast.words import ENFORCED_BY, HOW_TO_GET_DATES, on_left_out
from capacity_reporter.views.losses import words
from capacity_reporter.views.losses.aftermath import Aftermath, Amounts
from capacity_reporter.views.losses.recovery import Headroom
from capacity_reporter.views.losses.room import DiskRoom, disk_rooms
from capacity_reporter.views.losses.what_if import Studies

# What is read. Without a login, the projects are left out.
WITHOUT_LOGIN = frozenset({Part.IMAGES, Part.DESCRIPTIONS, Part.MAPPINGS})
PARTS = WITHOUT_LOGIN | OWNER_PARTS | {Part.BACKENDS, Part.QUOTAS}
DAYS_A_MONTH = 365.25 / 12
_TRACKED_DAYS = 90
_NO_GROUPS = "the placement groups were not read"


@dataclass(frozen=True)
class Options:
    # What a cluster's images write in a month, before replication. It replaces the trend.
    growth_bytes: int | None = None
    months: int = 12
    # The part of its size that an image comes to write. None takes that of the old ones.
    fill: float | None = None

    def __post_init__(self) -> None:
        is_a_part = self.fill is None or 0 < self.fill <= 1
        if self.months < 1 or (self.growth_bytes or 0) < 0 or not is_a_part:
            raise ConfigurationError("give months from 1, growth_bytes from 0, and a fill up to 1")


@dataclass(frozen=True)
class Outlook:
    """A set of disks, with what it takes to draw its trend and to advise on it."""

    row: DisksRow
    points: Sequence[Point]
    trend: Trend | None
    disks: DiskRoom
    # Which pools the growth goes to, and what each gains in the time that a purchase must last.
    mix: Amounts
    written: Amounts
    headroom: Headroom


def forecast_of(
    readings: Iterable[Reading],
    studies_of: Callable[[Survey], Studies],
    options: Options,
    now: datetime,
) -> Forecast:
    disks, quotas, notes, problems = list[DisksRow](), list[QuotaRow](), list[str](), list[str]()
    by_cluster, left_out = histories(readings, now), list[LeftOut]()
    for history in by_cluster.values():
        cluster = ClusterForecast(history, studies_of(latest := history.latest.open()), options)
        disks += (outlook.row for outlook in cluster.outlooks())
        quotas += cluster.quotas()
        left_out += cluster.left_out
        notes += (*on_left_out(cluster.left_out), *cluster.notes())
        notes += [HOW_TO_GET_DATES] * (len(history.readings) < 2 and options.growth_bytes is None)
        problems += problems_of(latest, PARTS)
    notes += [ENFORCED_BY] * any(row.safe_ratio is not None for row in disks)
    if len(by_cluster) > 1:
        notes.append(f"These are {len(by_cluster)} clusters. Each has a history of its own.")
    return Forecast(
        disks=tuple(sorted(disks, key=soonest)),
        quotas=tuple(sorted(quotas, key=lambda row: row.nearfull_date or date.max)),
        notes=tuple(dict.fromkeys(notes)),
        complete=not problems,
        problems=tuple(dict.fromkeys(problems)),
        left_out=tuple(left_out),
    )


def soonest(row: DisksRow) -> tuple[date, float]:
    dates = (
        row.nearfull_earliest,
        row.nearfull_date,
        row.unrecoverable_earliest,
        row.unrecoverable_date,
    )
    return min(filter(None, dates), default=date.max), -(row.fullest_osd_use or 0)


class ClusterForecast:
    def __init__(self, history: History, studies: Studies, options: Options) -> None:
        """`studies` are those of the history's latest survey."""
        self._history, self._studies, self._options = history, studies, options
        self._survey, self._fsid = studies.survey, history.latest.fsid
        self._report, self._study = self._survey.reports[self._fsid], studies.of(self._fsid)
        self._layout, self._today = self._report.layout, history.latest.taken_at.date()
        self._problems = Problems(self._layout, self._report.counts)
        self._sets = disk_rooms(self._report)
        self._far_off: set[float] = set()

    @property
    def is_complete(self) -> bool:
        pools = (pool for pool in self._layout.pools if pool.may_hold_images)
        return not self._survey.faults and not any(map(self._problems.of, pools))

    @property
    def left_out(self) -> list[LeftOut]:
        """It has those of the outlooks and the quotas that were asked for so far."""
        history = self._history
        odd = (each for each in history.sound if history.day_of(each) in self._far_off)
        found = [*history.left_out, *(as_left_out(each, FAR_OFF) for each in odd)]
        return sorted(found, key=lambda each: each.taken_at)

    def notes(self) -> Iterator[str]:
        yield from words.on_study(self._study) if self._study else [words.NO_MAPPING]

    def outlooks(self) -> list[Outlook]:
        return [self._outlook(disks) for disks in self._sets]

    def quotas(self) -> Iterator[QuotaRow]:
        for pool in self._layout.pools:
            if pool.may_hold_images and pool.quota_bytes:
                yield self._quota(pool)

    def _quota(self, pool: Pool) -> QuotaRow:
        points = self._history.points(lambda reading: reading.quota_used_bytes.get(pool.id))
        trend = self._trend(points, self._given.get(pool.id, 0))
        room = pool.quota_bytes * self._layout.nearfull_ratio - pool.counted_bytes
        growth = self._growth(pool.name, pool.counted_bytes, room, trend, len(points))
        return QuotaRow(**growth, quota_bytes=pool.quota_bytes)

    def _outlook(self, disks: DiskRoom) -> Outlook:
        points = self._history.points_on(disks)
        trend, mix = self._trend(points, disks.size_of(self._given)), self._mix(disks)
        used, recovery = disks.size_of(disks.stored_bytes), self._studies.recovery(self._fsid)
        room, loss = recovery.of_disks(disks, mix) if recovery else Headroom()
        grown = trend and max(0, trend.fastest.grown(self._options.months * DAYS_A_MONTH))
        written = disks.as_written(mix, grown) if grown else {}
        nearfull_room, domain = disks.room(mix), loss and loss[0]
        hosts, purchase = Additions(why_none=_NO_GROUPS if trend else "the growth is unknown"), None
        today = Additions(() if self._study else None)
        if self._study and min(room, nearfull_room) <= 0:
            today = (buyer := Buyer(self._study, disks, {}, domain)).hosts
            purchase = None if trend else buyer.purchase()
        if self._study and trend:
            buyer = Buyer(self._study, disks, written, domain)
            hosts, purchase = buyer.hosts, buyer.purchase()
        row = DisksRow(
            **self._growth(disks.shared.name, used, nearfull_room, trend, len(points)),
            pools=tuple(pool.name for pool in disks.pools),
            fullest_osd_use=disks.shared.fullest_osd_use,
            worst_loss=loss and words.loss_name(*loss[0]),
            remapped_by=loss and ("estimate" if loss[1].is_estimate else "crushtool"),
            unrecoverable_bytes=max(0, round(used + room)) if room < math.inf else None,
            **self._dates("unrecoverable", trend, room),
            months=self._options.months,
            hosts_to_add=None if hosts.like is None else len(hosts.like),
            hosts_to_add_if_balanced=hosts.count_if_balanced,
            hosts_like=hosts.like or (),
            written_by_then_bytes={
                self._layout.pools_by_id[id_].name: round(size) for id_, size in written.items()
            },
            hosts_needed_today=None if today.like is None else len(today.like),
            why_no_hosts=hosts.why_none,
            **(ratios := self._safe_ratio(disks)),
            largest_project=self._largest_project(disks, loss and loss[1]),
            **self._projects(disks),
            purchase=purchase,
            track_record=self._track_record(points) if self._options.growth_bytes is None else None,
            promised_by_quotas=promised_on(
                disks, self._survey, ratios["safe_ratio_low"], ratios["safe_ratio_working"]
            ),
        )
        points = [point for point in points if not trend or point not in trend.far_off]
        return Outlook(row, points, trend, disks, mix, written, Headroom(room, loss))

    def _track_record(self, points: Sequence[Point]) -> TrackRecord | None:
        then = [point for point in points if point.day <= -_TRACKED_DAYS]
        # The last capture is never far off, unless those after it show that.
        odd = cleaning.far_off(points)
        if len(then := [point for point in then if point not in odd]) < 2:
            return None
        trend, (day, size) = trend_of(then), then[-1]
        return TrackRecord(
            said_on=(self._history.latest.taken_at + timedelta(days=day)).date(),
            likely_bytes=max(0, round(size + trend.likely.grown(-day))),
            at_most_bytes=max(0, round(size + trend.fastest.grown(-day))),
        )

    @functools.cached_property
    def _given(self) -> Amounts:
        """`--growth` in bytes a day, shared among the pools by what they hold, or else promise."""
        pools = [pool for pool in self._layout.pools if pool.may_hold_images]
        committed = committed_by_pool(self._report.counts.values())
        # RBD's own few bytes in an empty pool must not outweigh what is provisioned.
        parts = {pool.id: pool.stored_bytes + committed[pool.id] / 10**4 + 1 for pool in pools}
        a_day = (self._options.growth_bytes or 0) / DAYS_A_MONTH
        return {id_: a_day * part / sum(parts.values()) for id_, part in parts.items()}

    def _trend(self, points: Sequence[Point], given: float) -> Trend | None:
        if self._options.growth_bytes is not None:
            return Trend.given(given)
        return trend_of(points) if len(points) > 1 else None

    @functools.cached_property
    def _pool_rates(self) -> Amounts:
        def rate(id_: int) -> float:
            points = self._history.points(lambda reading: reading.stored_bytes.get(id_, 0))
            trend = self._trend(points, self._given.get(id_, 0))
            return max(0, trend.likely.rate) if trend else 0

        return {pool.id: rate(pool.id) for pool in self._layout.pools}

    def _mix(self, disks: DiskRoom) -> Amounts:
        """Which pools the growth goes to, since each spreads over the OSDs in its own way."""
        mixes = self._pool_rates, self._history.latest.stored_bytes, {disks.largest.id: 1}
        return next(mix for mix in mixes if disks.size_of(mix) > 0)

    def _growth(
        self, name: str, used: float, room: float, trend: Trend | None, capture_count: int
    ) -> dict[str, Any]:
        dates, why = self._dates("nearfull", trend, room), None
        self._far_off.update(point.day for point in (trend.far_off if trend else ()))
        if not trend:
            why = "there is only one capture" if capture_count else "Ceph did not tell its use"
            if self._history.capture_count > 1 and capture_count:
                why = "the captures are all of one day"
        elif not dates["nearfull_date"]:
            is_growing = trend.likely.rate > 0
            why = "that takes over ten years" if is_growing else "the data is not growing"
        return dates | {
            "name": name,
            "fsid": self._fsid,
            "used_bytes": round(used),
            "nearfull_bytes": max(0, round(used + room)),
            "growth_bytes_a_month": trend and round(trend.likely.rate * DAYS_A_MONTH),
            "pace": trend and trend.pace.value,
            "deleted_bytes": trend and trend.deleted_bytes and round(trend.deleted_bytes),
            "why_no_date": why,
            "counted_at": self._history.latest.taken_at.replace(microsecond=0),
            "capture_count": capture_count,
        }

    def _dates(self, prefix: str, trend: Trend | None, room: float) -> dict[str, Any]:
        days: list[int | None] = [0 if room <= 0 else None, None, None]
        if trend and room > 0:
            curves = trend.likely, trend.fastest, trend.slowest
            known = curves[: 1 if trend.pace is Pace.GIVEN else 3]
            days[: len(known)] = (curve.days_until(room) for curve in known)
        return {
            f"{prefix}_{key}": None if count is None else self._today + timedelta(days=count)
            for key, count in zip(("date", "earliest", "latest"), days, strict=True)
        }

    @functools.cached_property
    def _safe_ratios(self) -> SafeRatios | None:
        return SafeRatios(self._study, self._sets, self._studies.progress) if self._study else None

    def _safe_ratio(self, disks: DiskRoom) -> dict[str, Any]:
        fill, found, why = ImageFill(self._options.fill), None, None
        if fill.part is None:
            fill = fill_of_old_images(self._sums, {pool.id for pool in disks.pools})
        if unread := [line for pool in disks.pools for line in self._problems.of(pool)]:
            why = unread[0]
        elif fill.part is None:
            why = (
                f"the images over {OLD.days} days old do not show how full an image gets: it takes "
                f"{LEAST_OLD_IMAGES} with an object map and some data, and a twentieth of the "
                f"provisioned space, and there are {fill.old_image_count:,}; give --fill, as in "
                "--fill 60%"
            )
        elif not self._safe_ratios:
            why = _NO_GROUPS
        elif not (found := self._safe_ratios.of(disks, fill.part, fill.old_image_count)):
            why = "one of the disks has no usable capacity"
        ratio, working = found or (None, None)
        least, most = fill.range
        return {
            "safe_ratio": ratio,
            "safe_ratio_working": working,
            "why_no_safe_ratio": why,
            "safe_ratio_low": ratio and working and ratio * working.fill / most,
            "safe_ratio_high": ratio and working and ratio * working.fill / least,
        }

    @functools.cached_property
    def _sums(self) -> ImageSums:
        return self._history.latest.image_sums()

    @functools.cached_property
    def _earlier_holdings(self) -> tuple[Holdings, date, bool]:
        """Those of the oldest capture or else, as the next best, today's old images."""
        oldest, latest = self._history.readings[0], self._history.latest
        if oldest is not latest and (found := oldest.image_sums().holdings) is not None:
            return found, oldest.taken_at.date(), True
        return self._sums.old_holdings, (latest.taken_at - OLD).date(), False

    def _projects(self, disks: DiskRoom) -> dict[str, Any]:
        now, names = self._sums.holdings or {}, self._survey.project_names or {}
        before, since, are_compared = self._earlier_holdings if now else ({}, None, False)
        return {
            "projects": projects.fastest_growing(now, before, [p.id for p in disks.pools], names),
            "projects_since": since,
            "projects_are_compared": are_compared,
        }

    def _largest_project(self, disks: DiskRoom, loss: Aftermath | None) -> LargestProject | None:
        ids = [pool.id for pool in disks.pools]
        holdings = self._sums.holdings or {}
        sizes = {p: projects.held_in(holdings[p], ids).provisioned_bytes for p in sorted(holdings)}
        if not self._study or not any(sizes.values()):
            return None
        held = holdings[largest := max(sizes, key=sizes.__getitem__)].items()
        unwritten = {i: max(0, h.provisioned_bytes - h.written_bytes) for i, h in held if i in ids}
        data = self._study.data_with(unwritten)
        return LargestProject(
            name=(self._survey.project_names or {}).get(largest, largest),
            project_id=largest,
            provisioned_bytes=sizes[largest],
            unwritten_bytes=sum(unwritten.values()),
            fullest_osd_use=data.use(self._study.after()).fullest(disks.osds).use,
            fullest_osd_use_after_loss=data.use(loss).fullest(disks.osds).use if loss else None,
        )
