"""From a history of sizes to a line and a range around it. `docs/forecast.md` has the method."""

import bisect
import enum
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

MOST_DAYS = 3650
_WEEK = 7
_WEEKS_A_MONTH = 4
# With fewer weeks, nothing tells a change of pace from chance.
_WEEKS_FOR_A_PATTERN = 8
# A fall is one large delete if it is this many times the usual step, and any other fall.
_LARGE = 3
# Weeks that vary this many times as much as neighbouring weeks do are not steady.
_UNSTEADY = 1.7
# In standard errors of the rise in the weekly rate: to widen the range, and to move the date.
_MAY_SPEED_UP, _SPEEDS_UP = 0.7, 3.0
# The least that the rate is taken to be off by, with a month of history and with less.
_LEAST_ERROR, _LEAST_ERROR_OF_DAYS = 0.05, 0.25


class Pace(str, enum.Enum):
    GIVEN = "given"
    # Too few captures to tell how much it varies.
    ROUGH = "rough"
    STEADY = "steady"
    UNEVEN = "uneven"
    SPEEDING_UP = "speeding_up"


class Point(NamedTuple):
    day: float
    size_bytes: float


class _Step(NamedTuple):
    start: float
    days: float
    grown_bytes: float

    @property
    def rate(self) -> float:
        return self.grown_bytes / self.days


class Curve(NamedTuple):
    """Growth from today on."""

    # Bytes a day, and how much that rises each day.
    rate: float
    rise: float = 0.0
    # The days to come vary too, by this much times the root of their number.
    chance: float = 0.0
    # By how much the rate itself may be off. It has the sign of `chance`.
    error: float = 0.0

    def grown(self, days: float) -> float:
        off = math.hypot(self.error * days, self.chance * math.sqrt(days))
        return self.rate * days + self.rise * days**2 / 2 + math.copysign(off, self.error)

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
    # The size of the one large delete that was left out, and the day by which it had happened.
    left_out: Point | None = None

    @classmethod
    def given(cls, bytes_a_day: float) -> "Trend":
        return cls(Pace.GIVEN, curve := Curve(bytes_a_day), curve, curve)


def trend_of(points: Sequence[Point]) -> Trend:
    """It takes two points or more, the oldest first."""
    pairs = itertools.pairwise(points)
    steps = [_Step(a.day, b.day - a.day, b.size_bytes - a.size_bytes) for a, b in pairs]
    left_out = None
    if delete := _one_large_delete(steps):
        steps = [step for step in steps if step not in delete]
        left_out = Point(delete[-1].start + delete[-1].days, -sum(s.grown_bytes for s in delete))
    pace, likely, fastest, slowest = _curves(steps, points[-1].day)
    return Trend(pace, likely, fastest, slowest, left_out)


def _one_large_delete(steps: Sequence[_Step]) -> list[_Step]:
    """Ceph may take days over it. Deletes that come again and again are part of the trend."""
    runs = itertools.groupby(steps, key=lambda step: step.grown_bytes < 0)
    falls = sorted((list(run) for is_fall, run in runs if is_fall), key=_grown)
    if not falls or 2 * len(falls[0]) > len(steps):
        return []
    others = [step for step in steps if step not in falls[0]]
    usual_rate = statistics.median(abs(step.rate) for step in others)
    usual = usual_rate * min(step.days for step in falls[0])
    next_fall = -_grown(falls[1]) if falls[1:] else 0
    # What comes back as quickly as it went was moved, not deleted.
    rise = max(step.grown_bytes - usual_rate * step.days for step in others)
    size = -_grown(falls[0])
    is_large = size > _LARGE * max(usual, next_fall) or (not falls[1:] and size > usual)
    return falls[0] if is_large and size > 2 * rise else []


def _curves(steps: Sequence[_Step], today: float) -> tuple[Pace, Curve, Curve, Curve]:
    """Judge the pace of growth, and return it with the likely, fastest and slowest curves."""
    whole = _joined(steps)
    has_weeks = whole.days >= _WEEKS_A_MONTH * _WEEK - 0.5
    # Whole weeks, so that quiet weekends are not taken for chance.
    weeks = _weeks(steps) if has_weeks else steps
    if len(weeks) < 3:
        return Pace.ROUGH, Curve(whole.rate), Curve(2 * whole.rate), Curve(whole.rate / 2)
    # Student's t for a little more than nine times in ten.
    times = 1.8 * (1 + 1.2 / (len(weeks) - 1))
    spread = math.sqrt(sum(w.days * (w.rate - whole.rate) ** 2 for w in weeks) / (len(weeks) - 1))
    least = abs(whole.rate) * (_LEAST_ERROR if has_weeks else _LEAST_ERROR_OF_DAYS)
    chance, error = times * spread, max(least, times * spread / math.sqrt(whole.days))
    likely = Curve(whole.rate)
    fastest, slowest = (Curve(whole.rate, 0, chance, sign * error) for sign in (1, -1))
    if not has_weeks or len(weeks) < _WEEKS_FOR_A_PATTERN:
        return Pace.STEADY, likely, fastest, slowest
    rate, rise, certainty = _line_through(weeks, today)
    # A rise that would take years to notice, or that is over, is not carried on.
    is_rising = rate > whole.rate + least / 2
    if is_rising and certainty > _SPEEDS_UP and _joined(weeks[-_WEEKS_A_MONTH:]).rate > whole.rate:
        return Pace.SPEEDING_UP, Curve(rate, rise), Curve(rate, 3 * rise, chance, error), slowest
    rates = [week.rate for week in weeks]
    between_neighbours = statistics.fmean((a - b) ** 2 for a, b in itertools.pairwise(rates)) / 2
    if statistics.variance(rates) > _UNSTEADY * between_neighbours:
        starts = range(len(weeks) - _WEEKS_A_MONTH + 1)
        months = [_joined(weeks[at : at + _WEEKS_A_MONTH]).rate for at in starts]
        bounds = (*months, whole.rate - error, whole.rate + error)
        return Pace.UNEVEN, likely, Curve(max(bounds)), Curve(min(bounds))
    if is_rising and certainty > _MAY_SPEED_UP:
        fastest = Curve(rate, rise + rise / certainty, chance, error)
    return Pace.STEADY, likely, fastest, slowest


def _line_through(weeks: Sequence[_Step], today: float) -> tuple[float, float, float]:
    """Today's rate, its rise a day, and that in standard errors, from the weekly rates."""
    days = [week.start + week.days / 2 - today for week in weeks]
    rates = [week.rate for week in weeks]
    rise, rate = statistics.linear_regression(days, rates)
    residuals = sum((r - rate - rise * d) ** 2 for d, r in zip(days, rates, strict=True))
    error = math.sqrt(residuals / (len(weeks) - 2) / statistics.pvariance(days) / len(weeks))
    return rate, rise, rise / error if error else math.inf


def _weeks(steps: Sequence[_Step]) -> list[_Step]:
    """Steps joined until each is a week or more. The days left over go to the oldest."""
    weeks: list[list[_Step]] = [[]]
    for step in reversed(steps):
        if sum(each.days for each in weeks[-1]) >= _WEEK - 0.5:
            weeks.append([])
        weeks[-1].append(step)
    if weeks[1:] and sum(each.days for each in weeks[-1]) < _WEEK - 0.5:
        weeks[-2:] = [weeks[-2] + weeks[-1]]
    return [_joined(week) for week in reversed(weeks)]


def _joined(steps: Sequence[_Step]) -> _Step:
    return _Step(min(s.start for s in steps), sum(s.days for s in steps), _grown(steps))


def _grown(steps: Sequence[_Step]) -> float:
    return sum(step.grown_bytes for step in steps)
