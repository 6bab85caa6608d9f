"""Captures, sorted into one history for each cluster."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from typing import Any

import msgspec

from capacity_reporter.model.nova import Compute
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.views.forecast.image_sums import ImageSums, image_sums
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
    # The first is called only for a cluster's latest reading, and the second for its oldest too.
    open: Callable[[], Survey]
    image_sums: Callable[[], ImageSums]


def readings_of(survey: Survey, reopen: Callable[[], Survey] | None = None) -> list[Reading]:
    """With `reopen`, which gives the survey with its images, they do not keep it in memory."""
    whole = reopen or (lambda: survey)

    def sums(fsid: str) -> ImageSums:
        return image_sums(whole(), fsid)

    return [
        Reading(
            fsid,
            survey.taken_at.astimezone(timezone.utc),
            {pool.id: pool.stored_bytes for pool in report.layout.pools},
            {pool.id: pool.quota_used_bytes for pool in report.layout.pools},
            whole,
            functools.partial(sums, fsid),
        )
        for fsid, report in survey.reports.items()
    ]


def readings_in_one_pass(surveys: Iterable[Survey]) -> list[Reading]:
    """For surveys that cannot be opened again. Only one at a time is in memory."""
    latest: dict[str, Survey] = {}
    readings = []
    for survey in surveys:
        for fsid in survey.reports:
            if fsid not in latest or survey.taken_at > latest[fsid].taken_at:
                latest[fsid] = _without_records(survey)
        readings += [_packed(reading, latest) for reading in readings_of(survey)]
        del survey
    return readings


def _packed(reading: Reading, latest: Mapping[str, Survey]) -> Reading:
    packed, fsid = zlib.compress(msgspec.msgpack.encode(reading.image_sums())), reading.fsid
    return replace(
        reading,
        open=lambda: latest[fsid],
        image_sums=lambda: msgspec.msgpack.decode(zlib.decompress(packed), type=ImageSums),
    )


def _without_records(survey: Survey) -> Survey:
    """Each is emptied, not dropped, so that it is still known which parts were read."""
    empty: dict[str, Any] = {
        **dict.fromkeys(("images", "volumes", "volume_snapshots", "glance_images", "backups"), ()),
        "descriptions": {},
        "compute": Compute((), ()),
    }
    emptied = {part: value for part, value in empty.items() if survey.has([Part(part)])}
    return replace(survey, **emptied, snapshot_use=None, second_look=None, recheck=None)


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
