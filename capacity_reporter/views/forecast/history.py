"""Captures, sorted into one history for each cluster."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from capacity_reporter.survey.value import Survey
from capacity_reporter.views.forecast.trend import Point

_DAY = timedelta(days=1)
# What is older says little of today's users.
_MOST_HISTORY = 366 * _DAY
# A daily timer may be late on one day and not on the next.
_NEARLY_A_DAY = timedelta(hours=20)


@dataclass(frozen=True)
class Reading:
    """The little that a trend needs of one cluster in a capture, so that a year's fit in memory."""

    fsid: str
    taken_at: datetime
    # Both by pool id. They are before replication, so new disks and recovery leave them alone.
    stored_bytes: Mapping[int, int]
    quota_used_bytes: Mapping[int, int | None]
    # Gives the whole survey.
    open: Callable[[], Survey]


def readings_of(survey: Survey, open_: Callable[[], Survey] | None = None) -> list[Reading]:
    return [
        Reading(
            fsid,
            survey.taken_at.astimezone(timezone.utc),
            {pool.id: pool.stored_bytes for pool in report.layout.pools},
            {pool.id: pool.quota_used_bytes for pool in report.layout.pools},
            open_ or (lambda: survey),
        )
        for fsid, report in survey.reports.items()
    ]


@dataclass(frozen=True)
class History:
    # The last of each day, the oldest first.
    readings: Sequence[Reading]
    # How many there were in all.
    capture_count: int

    @property
    def latest(self) -> Reading:
        return self.readings[-1]

    def points(self, size_of: Callable[[Reading], float | None]) -> list[Point]:
        """The latest is on day 0. A reading that does not tell the size is left out."""
        now = self.latest.taken_at
        sizes = (((each.taken_at - now) / _DAY, size_of(each)) for each in self.readings)
        return [Point(day, size) for day, size in sizes if size is not None]


def histories(readings: Iterable[Reading]) -> dict[str, History]:
    """By fsid, the cluster that was read last first."""
    by_cluster = defaultdict(list)
    for reading in sorted(readings, key=lambda each: each.taken_at, reverse=True):
        by_cluster[reading.fsid].append(reading)
    found = {}
    for fsid, (latest, *earlier) in by_cluster.items():
        kept = [latest]
        for reading in earlier:
            is_recent = latest.taken_at - reading.taken_at <= _MOST_HISTORY or len(kept) < 2
            if is_recent and _are_of_different_days(reading.taken_at, kept[-1].taken_at):
                kept.append(reading)
        found[fsid] = History(kept[::-1], 1 + len(earlier))
    return found


def _are_of_different_days(earlier: datetime, later: datetime) -> bool:
    return later - earlier >= _NEARLY_A_DAY and earlier.date() != later.date()
