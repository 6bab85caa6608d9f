"""Captures, sorted into one history for each cluster."""

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from typing import Any

import msgspec

from capacity_reporter.model.nova import Compute
from capacity_reporter.model.topology import Topology
from capacity_reporter.survey.value import Part, Survey, is_in_the_future
from capacity_reporter.views.forecast import cleaning
from capacity_reporter.views.forecast.cleaning import Point
from capacity_reporter.views.forecast.image_sums import ImageSums, image_sums
from capacity_reporter.views.forecast.rows import LeftOut
from capacity_reporter.views.losses.room import DiskRoom

_DAY = timedelta(days=1)
# What is older says little of today's users.
_MOST_HISTORY = 366 * _DAY
# A daily timer may be late on one day and not on the next.
_NEARLY_A_DAY = timedelta(hours=20)
FAR_OFF = "it is far off its neighbours"


@dataclass(frozen=True, eq=False)
class Reading:
    """The little that a trend needs of one cluster in a capture, so that a year's fit in memory."""

    fsid: str
    taken_at: datetime
    # Both by pool id. They are before replication, so new disks and recovery leave them alone.
    stored_bytes: Mapping[int, int]
    quota_used_bytes: Mapping[int, int | None]
    # By pool id: where its rule starts in CRUSH, and its overhead. They outlive a pool here.
    homes: Mapping[int, tuple[frozenset[str], float]]
    # Whether an OSD was down and not out, or Ceph's answers fell short. Its figures may be off.
    is_in_outage: bool
    # The first is called only for a cluster's latest reading, and the second for its oldest too.
    open: Callable[[], Survey]
    image_sums: Callable[[], ImageSums]
    # It is how the cluster stands now, and so is the latest whatever the others say.
    is_present: bool = False


def readings_of(
    survey: Survey, reopen: Callable[[], Survey] | None = None, is_present: bool = False
) -> list[Reading]:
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
            {pool.id: (frozenset(pool.takes), pool.overhead) for pool in report.layout.pools},
            bool(report.layout.problems) or _has_an_osd_down(survey.topologies.get(fsid)),
            whole,
            functools.partial(sums, fsid),
            is_present,
        )
        for fsid, report in survey.reports.items()
    ]


def _has_an_osd_down(topology: Topology | None) -> bool:
    return bool(topology and any(osd.reweight and not osd.is_up for osd in topology.osds.values()))


def readings_in_one_pass(surveys: Iterable[Survey], now: datetime) -> list[Reading]:
    """For surveys that cannot be opened again. Only one at a time is in memory."""
    # By fsid and time: those that `histories` may come to take for the latest.
    latest: dict[str, dict[datetime, Survey]] = defaultdict(dict)
    readings = []
    for survey in surveys:
        for fsid in survey.reports:
            own = latest[fsid] | {survey.taken_at: _without_records(survey)}
            times = sorted(own, key=lambda time: (not is_in_the_future(time, now), time))
            latest[fsid] = {time: own[time] for time in times[-2:]}
        readings += [_packed(reading, latest) for reading in readings_of(survey)]
        del survey
    return readings


def _packed(reading: Reading, latest: Mapping[str, Mapping[datetime, Survey]]) -> Reading:
    packed = zlib.compress(msgspec.msgpack.encode(reading.image_sums()))
    fsid, taken_at = reading.fsid, reading.taken_at
    return replace(
        reading,
        open=lambda: latest[fsid][taken_at],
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
    left_out: Sequence[LeftOut] = ()

    @property
    def latest(self) -> Reading:
        return self.readings[-1]

    @functools.cached_property
    def sound(self) -> Sequence[Reading]:
        """Those for a trend. An outage that lasts for a quarter of the history is how it is."""
        found = [each for each in self.readings if not each.is_in_outage]
        return found if len(found) >= max(2, 0.75 * len(self.readings)) else self.readings

    def day_of(self, reading: Reading) -> float:
        return (reading.taken_at - self.latest.taken_at) / _DAY

    def points(self, size_of: Callable[[Reading], float | None]) -> list[Point]:
        """The latest is on day 0. A reading that does not tell the size is left out."""
        sizes = ((self.day_of(each), size_of(each)) for each in self.sound)
        return [Point(day, size) for day, size in sizes if size is not None]

    def points_on(self, disks: DiskRoom) -> list[Point]:
        """What some disks held. Data that went from one of their pools to another is no change."""
        size, points = disks.size_of(self.sound[-1].stored_bytes), []
        for later, earlier in itertools.pairwise(self.sound[::-1]):
            points.append(Point(self.day_of(later), size))
            size -= _grown(earlier, later, disks)
        return [Point(self.day_of(self.sound[0]), size), *points[::-1]]


def _grown(earlier: Reading, later: Reading, disks: DiskRoom) -> float:
    own = frozenset(disks.largest.takes)
    weights = disks.weights | {
        id_: overhead / disks.largest.overhead
        for id_, (takes, overhead) in {**later.homes, **earlier.homes}.items()
        if takes == own and id_ not in disks.layout.pools_by_id
    }
    changes = {i: later.stored_bytes.get(i, 0) - earlier.stored_bytes.get(i, 0) for i in weights}
    net = sum(changes.values())
    # What is left over went where the pools that changed that way keep their data.
    same_way = {id_: change for id_, change in changes.items() if change * net > 0}
    return net and net * sum(weights[i] * n for i, n in same_way.items()) / sum(same_way.values())


def histories(readings: Iterable[Reading], now: datetime) -> dict[str, History]:
    """By fsid, the cluster that was read last first."""
    by_cluster = defaultdict(list)
    for reading in sorted(readings, key=lambda each: each.taken_at, reverse=True):
        by_cluster[reading.fsid].append(reading)
    found = [_history(newest_first, now) for newest_first in by_cluster.values()]
    found.sort(key=lambda history: history.latest.taken_at, reverse=True)
    return {history.latest.fsid: history for history in found}


def _history(readings: Sequence[Reading], now: datetime) -> History:
    """From one cluster's, the newest first."""
    first = next((at for at, each in enumerate(readings) if each.is_present), None)
    if first is None:
        first = next(
            (n for n, r in enumerate(readings) if not is_in_the_future(r.taken_at, now)), 0
        )
    left_out = [as_left_out(each, "it is dated in the future") for each in readings[:first]]
    kept = _one_a_day(readings[first:], timedelta.max)
    totals = History(kept, 0).points(lambda reading: sum(reading.stored_bytes.values()))
    if not kept[-1].is_present and not kept[-1].is_in_outage and cleaning.is_misdated(totals):
        left_out.append(as_left_out(readings[first], FAR_OFF))
        first += 1
    history = History(_one_a_day(readings[first:], _MOST_HISTORY), len(readings))
    in_outage = (each for each in history.readings if each not in history.sound)
    left_out += (as_left_out(each, "it was taken during an outage") for each in in_outage)
    return replace(history, left_out=left_out)


def as_left_out(reading: Reading, why: str) -> LeftOut:
    return LeftOut(fsid=reading.fsid, taken_at=reading.taken_at.replace(microsecond=0), why=why)


def _one_a_day(newest_first: Sequence[Reading], longest: timedelta) -> list[Reading]:
    kept = [latest := newest_first[0]]
    for reading in newest_first[1:]:
        is_recent = latest.taken_at - reading.taken_at <= longest or len(kept) < 2
        if is_recent and _are_of_different_days(reading.taken_at, kept[-1].taken_at):
            kept.append(reading)
    return kept[::-1]


def _are_of_different_days(earlier: datetime, later: datetime) -> bool:
    return later - earlier >= _NEARLY_A_DAY and earlier.date() != later.date()
