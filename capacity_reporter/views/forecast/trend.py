"""From a history of sizes to a line and a range around it. `docs/forecast.md` has the method."""

import bisect
import enum
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capacity_reporter.views.forecast import cleaning
from capacity_reporter.views.forecast.cleaning import Point, Step, joined

MOST_DAYS = 3650
_WEEK, _MONTH = 7, 28
# In standard errors: that much shows a rise in the weekly rates, or rules one out.
_SURE = 3
# What the rate may rise by for no reason that two months of history show. It halves with a
# history that is 16 times as long.
_SURPRISE, _AT_DAYS = 0.6, 60
# No rate goes on doubling more often than twice a year.
_MOST_COMPOUNDING = math.log(4) / 365


class Pace(str, enum.Enum):
    GIVEN = "given"
    # Too few captures to tell how much it varies.
    ROUGH = "rough"
    STEADY = "steady"
    UNEVEN = "uneven"
    SPEEDING_UP = "speeding_up"


class Curve(NamedTuple):
    """Growth from today on."""

    # Bytes a day, and how much that rises each day: by so many bytes, or by such a part of itself.
    rate: float
    rise: float = 0.0
    compounding: float = 0.0

    def grown(self, days: float) -> float:
        """With both kinds of rise, the one that gives more."""
        by_rise = self.rate * days + self.rise * days**2 / 2
        if not self.compounding:
            return by_rise
        return max(by_rise, self.rate * math.expm1(self.compounding * days) / self.compounding)

    def days_until(self, size_bytes: float) -> int | None:
        """None if that takes more than `MOST_DAYS`."""
        if size_bytes <= 0:
            return 0
        days = bisect.bisect_left(range(MOST_DAYS + 1), size_bytes, key=self.grown)
        return days if days <= MOST_DAYS else None


@dataclass(frozen=True)
class Trend:
    pace: Pace
    likely: Curve
    fastest: Curve
    slowest: Curve
    # The size of the one large delete that was left out.
    deleted_bytes: float | None = None
    # The captures that were left out.
    far_off: Sequence[Point] = ()

    @classmethod
    def given(cls, bytes_a_day: float) -> "Trend":
        return cls(Pace.GIVEN, curve := Curve(bytes_a_day), curve, curve)


def trend_of(points: Sequence[Point]) -> Trend:
    """It takes two points or more, the oldest first."""
    odd = cleaning.far_off(points)
    steps = cleaning.steps_of([point for point in points if point not in odd])
    steps, delete = cleaning.without_one_large_fall(steps)
    # Whole weeks, so that quiet weekends are not taken for a change of pace.
    whole, weeks = joined(steps), _weeks(steps)
    pace = Pace.ROUGH if len(steps) < 3 else Pace.STEADY
    likely, rate = Curve(whole.rate), whole.rate
    # At the fastest all data makes more data, unless the weekly rates rule that out.
    compounding = max(0, rate) / max(1, points[-1].size_bytes)
    if len(weeks) > 3 and rate > 0:
        today, rise, error = _line_through(weeks, points[-1].day)
        rate = max(rate, today)
        if today > whole.rate and rise > _SURE * error:
            pace, likely = Pace.SPEEDING_UP, Curve(today, rise)
        not_ruled_out = (max(0, rise) + _SURE * error) / whole.rate
        compounding = max(
            likely.rise / whole.rate, min(compounding * rate / whole.rate, not_ruled_out)
        )
    surprise = _SURPRISE * abs(whole.rate) * (_AT_DAYS / whole.days) ** 0.25
    misses = sorted(_misses(weeks, max(_MONTH, whole.days / 6))) or [0]
    under, over = misses[len(misses) // 10], misses[9 * len(misses) // 10]
    if pace is Pace.STEADY and over > surprise:
        pace = Pace.UNEVEN
    fast = rate + max(surprise, over)
    fastest = Curve(fast, likely.rise, min(compounding, _MOST_COMPOUNDING))
    slowest = Curve(whole.rate + min(under, -min(surprise, abs(whole.rate)) / 2))
    deleted = -delete.grown_bytes if delete else None
    return Trend(pace, likely, fastest, slowest, deleted, odd)


def _misses(weeks: Sequence[Step], days: float) -> Iterator[float]:
    """For each past week, how much faster the next `days` were than the mean rate until then."""
    for start in range(1, len(weeks)):
        for end in range(start + 1, len(weeks) + 1):
            if (ahead := joined(weeks[start:end])).days >= days - 1:
                yield ahead.rate - joined(weeks[:start]).rate
                break


def _line_through(weeks: Sequence[Step], today: float) -> tuple[float, float, float]:
    """Today's rate, its rise a day, and the standard error of that, from the weekly rates."""
    days = [week.start + week.days / 2 - today for week in weeks]
    rates = [week.rate for week in weeks]
    rise, rate = statistics.linear_regression(days, rates)
    residuals = sum((r - rate - rise * d) ** 2 for d, r in zip(days, rates, strict=True))
    error = math.sqrt(residuals / (len(weeks) - 2) / statistics.pvariance(days) / len(weeks))
    # Rounding must not pass for a rise.
    return rate, rise, max(error, abs(rate) * 1e-6)


def _weeks(steps: Sequence[Step]) -> list[Step]:
    """Steps joined until each is a week or more. The days left over go to the oldest."""
    weeks: list[list[Step]] = [[]]
    for step in reversed(steps):
        if sum(each.days for each in weeks[-1]) >= _WEEK - 0.5:
            weeks.append([])
        weeks[-1].append(step)
    if weeks[1:] and sum(each.days for each in weeks[-1]) < _WEEK - 0.5:
        weeks[-2:] = [weeks[-2] + weeks[-1]]
    return [joined(week) for week in reversed(weeks)]
