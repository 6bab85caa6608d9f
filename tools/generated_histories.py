"""Simulated histories of a cluster's data, each with the day when it really gets nearly full."""

import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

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
class Simulated:
    # For each day up to today: the data, and the size of the disks. One copy is kept.
    sizes: Sequence[float]
    capacities: Sequence[float]
    captured_days: Sequence[int]
    days_left: int

    def surveys(self) -> Iterator[Survey]:
        layouts = {
            capacity: layout_of([Disk(round(capacity), {"all": 1})], [PoolPlan("p", {"all": 1})])
            for capacity in set(self.capacities)
        }
        for day in self.captured_days:
            size, capacity = round(self.sizes[day]), self.capacities[day]
            layout = layouts[capacity]
            pool = replace(layout.pools[0], stored_bytes=size, raw_used_bytes=size)
            use = pack_use({0: OsdUse(round(capacity), size)})
            reports = {layout.fsid: Report(replace(layout, pools=(pool,), osd_use=use), {}, ())}
            taken_at = TAKEN_AT + timedelta(days=day + 1 - len(self.sizes))
            yield Survey(taken_at, Configuration(), reports, {}, {}, ())

    def by_a_week_s_line(self) -> float:
        """As our Prometheus rule, by `deriv` over 7 days of the disks' use, with none missing."""
        use = [size / capacity for size, capacity in zip(self.sizes, self.capacities, strict=True)]
        slope = statistics.linear_regression(range(8), use[-8:]).slope
        return min(_NEVER, (_NEARFULL - use[-1]) / slope) if slope > 0 else _NEVER


def simulated(kind: str, seed: int) -> Simulated:
    """Three to twelve months of daily captures, with two to twelve months left.

    Every kind has days that vary by 20 to 60%, weekends at a third of the pace, and up to a day's
    growth that comes and goes.
    """
    draw = random.Random(f"{kind} {seed}")
    today, left, noise = draw.randint(90, 365), draw.randint(60, 365), draw.uniform(0.2, 0.6)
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
    event = today - draw.randint(1, 60)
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
    return Simulated(
        sizes[: today + 1],
        [capacity if day >= event else earlier for day in range(today + 1)],
        captured,
        next(day for day, size in enumerate(sizes[today:]) if size >= sizes[today + left]),
    )


class Score(NamedTuple):
    """Errors and widths are parts of the time that was really left."""

    our_error: float
    their_error: float
    is_held: bool
    width: float


def score(history: Simulated) -> Score:
    readings = [reading for survey in history.surveys() for reading in readings_of(survey)]
    [row] = forecast_of(readings, lambda survey: Studies(survey, None), Options()).disks
    likely, earliest, latest = (
        (day - TAKEN_AT.date()).days if day else _NEVER
        for day in (row.nearfull_date, row.nearfull_earliest, row.nearfull_latest)
    )
    truth = history.days_left
    return Score(
        abs(likely - truth) / truth,
        abs(history.by_a_week_s_line() - truth) / truth,
        earliest <= truth <= latest,
        (latest - earliest) / truth,
    )
