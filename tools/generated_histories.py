"""Histories of a cluster's data, each with the day when it really gets nearly full."""

import bisect
import functools
import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from capacity_reporter.model.layout import Layout
from capacity_reporter.model.osd_use import OsdUse, pack_use
from capacity_reporter.model.report import Report
from capacity_reporter.survey.value import Configuration, Survey
from capacity_reporter.views.forecast.cluster import Options, forecast_of
from capacity_reporter.views.forecast.history import readings_of
from capacity_reporter.views.losses.what_if import Studies
from tools.generated_crush import TAKEN_AT
from tools.generated_maps import Disk, PoolPlan, layout_of

KINDS = ("steady", "speeding up", "seasonal", "a purge", "new disks", "missing days")
_NEARFULL = 0.85
_A_DAY = 2**36
_FUTURE_DAYS = 400
_NEVER = 3650


@dataclass(frozen=True)
class Past:
    # By day, where today is 0: the data, and the size of the disks. One copy is kept.
    captures: Mapping[int, tuple[float, float]]
    days_left: int

    def surveys(self) -> Iterator[Survey]:
        for day, (data, capacity) in self.captures.items():
            layout, size = _layout(round(capacity)), round(data)
            pool = replace(layout.pools[0], stored_bytes=size, raw_used_bytes=size)
            use = pack_use({0: OsdUse(round(capacity), size)})
            reports = {layout.fsid: Report(replace(layout, pools=(pool,), osd_use=use), {}, ())}
            yield Survey(TAKEN_AT + timedelta(days=day), Configuration(), reports, {}, {}, ())

    def by_twice_the_rate(self) -> float:
        """The days left if the data compounds at twice its mean rate."""
        (first, (then, _)), (now, capacity) = min(self.captures.items()), self.captures[0]
        rate = 2 * (now - then) / -first / now
        return min(_NEVER, math.log(capacity * _NEARFULL / now) / rate) if rate > 0 else _NEVER


@functools.lru_cache(2)
def _layout(capacity: int) -> Layout:
    return layout_of([Disk(capacity, {"all": 1})], [PoolPlan("p", {"all": 1})])


def real(sizes: Mapping[int, float], days: int, most: int = 100) -> Iterator[Past]:
    """From a real history, by day: on each past day, disks that fill 180 or 365 days later.

    It takes about `most` days, spread evenly. Between two figures the data grows in a line.
    """
    known = sorted(sizes)

    def size_on(day: int) -> float:
        at = max(1, bisect.bisect_left(known, day))
        before, after = known[at - 1], known[at]
        return sizes[before] + (sizes[after] - sizes[before]) * (day - before) / (after - before)

    todays = [day for day in known if known[0] + days <= day <= known[-1] - 180]
    for today in todays[:: max(1, len(todays) // most)]:
        # A monthly figure may be a day or two off.
        past = [day for day in known if today - days - 2 <= day <= today]
        for ahead in (180, 365):
            if today + ahead <= known[-1] and past[1:] and size_on(today + ahead) > sizes[today]:
                full = size_on(today + ahead)
                left = next(n for n in range(1, ahead + 1) if size_on(today + n) >= full)
                yield Past({day - today: (sizes[day], full / _NEARFULL) for day in past}, left)


def simulated(kind: str, seed: int, today: int) -> Past:
    """That many days of daily captures, with two to twelve months left.

    Every kind has days that vary by 20 to 60%, weekends at a third of the pace, and up to a day's
    growth that comes and goes.
    """
    draw = random.Random(f"{kind} {seed}")
    left, noise = draw.randint(60, 365), draw.uniform(0.2, 0.6)
    doubling = draw.uniform(180, 540) if kind == "speeding up" else math.inf
    swing = draw.uniform(0.3, 0.6) if kind == "seasonal" else 0
    period, phase = draw.choice((91, 182, 365)), draw.uniform(0, math.tau)

    def grown(day: int) -> float:
        pace = 2 ** ((day - today) / doubling) * (
            1 + swing * math.sin(math.tau * day / period + phase)
        )
        return _A_DAY * pace * (1 / 3 if day % 7 > 4 else 1) * draw.gauss(1, noise)

    sums = itertools.accumulate(map(grown, range(today + _FUTURE_DAYS)), initial=300.0 * _A_DAY)
    sizes = [size + draw.uniform(0, _A_DAY) for size in sums]
    event = today - draw.randint(1, 55)
    if kind == "a purge":
        purged, days = draw.uniform(0.05, 0.25) * sizes[event], draw.randint(1, 3)
        sizes = [
            s - purged * min(1, max(0, day - event + days) / days) for day, s in enumerate(sizes)
        ]
    capacity = sizes[today + left] / _NEARFULL
    earlier = capacity / draw.uniform(1.1, 1.3) if kind == "new disks" else capacity
    captured = list(range(today + 1))
    if kind == "missing days":
        gap = range(event - draw.randint(7, 21), event)
        captured = [d for d in captured if d == today or (d not in gap and draw.random() > 0.3)]
    return Past(
        {day - today: (sizes[day], capacity if day >= event else earlier) for day in captured},
        next(day for day, size in enumerate(sizes[today:]) if size >= sizes[today + left]),
    )


class Score(NamedTuple):
    # How often the disks filled before the earliest date.
    too_late: float
    # Medians, as parts of the time that was really left.
    error: float
    earliest: float


def score(histories: Sequence[Past], days_of: Callable[[Past], tuple[float, float]]) -> Score:
    """`days_of` gives the likely number of days left, and the least."""
    found = [(*days_of(each), each.days_left) for each in histories]
    return Score(
        statistics.fmean(truth < earliest for _, earliest, truth in found),
        statistics.median(abs(likely - truth) / truth for likely, _, truth in found),
        statistics.median(earliest / truth for _, earliest, truth in found),
    )


def by_forecast(history: Past) -> tuple[float, float]:
    readings = [reading for survey in history.surveys() for reading in readings_of(survey)]
    [row] = forecast_of(readings, lambda survey: Studies(survey, None), Options(), TAKEN_AT).disks
    likely, earliest = (
        (day - TAKEN_AT.date()).days if day else _NEVER
        for day in (row.nearfull_date, row.nearfull_earliest)
    )
    return likely, earliest
