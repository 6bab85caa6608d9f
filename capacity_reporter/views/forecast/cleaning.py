"""Taking out of a history what is not growth: odd captures, one large delete, and a move."""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

# With fewer captures, nothing says which of them is the odd one.
_FEWEST_TO_JUDGE = 5
# A capture is far off if it is off by this many of the usual steps, and this part of the data.
_FAR, _LEAST_PART = 5, 0.002
# A fall or a rise is large if it is this many times the usual step, and any other fall.
_LARGE = 3


class Point(NamedTuple):
    day: float
    size_bytes: float


class Step(NamedTuple):
    start: float
    days: float
    grown_bytes: float

    @property
    def rate(self) -> float:
        return self.grown_bytes / self.days


def steps_of(points: Sequence[Point]) -> list[Step]:
    pairs = itertools.pairwise(points)
    return [Step(a.day, b.day - a.day, b.size_bytes - a.size_bytes) for a, b in pairs]


def joined(steps: Sequence[Step]) -> Step:
    days, grown = sum(step.days for step in steps), sum(step.grown_bytes for step in steps)
    return Step(min(step.start for step in steps), days, grown)


def far_off(points: Sequence[Point]) -> list[Point]:
    """Hampel's filter: those that are far from the median of themselves and their neighbours.

    The first has neighbours on one side only, so it is held against their trend. The last is how
    things stand, and is never far off.
    """
    if len(points) < _FEWEST_TO_JUDGE:
        return []
    sizes, far = [point.size_bytes for point in points], _far(points)
    odd = [
        points[at]
        for at in range(1, len(points) - 1)
        for reach in [min(2, at, len(points) - 1 - at)]
        if abs(sizes[at] - statistics.median(sizes[at - reach : at + reach + 1])) > far
    ]
    first, *others = steps_of(kept := [point for point in points if point not in odd])
    return [kept[0], *odd] if breaks_the_trend(first, others, far) else odd


def is_misdated(points: Sequence[Point]) -> bool:
    """Whether the last lies long after all the others, and yet has hardly more than they do."""
    if len(points) <= _FEWEST_TO_JUDGE:
        return False
    *others, last = steps_of(points)
    is_alone = last.days > max(30, _FAR * max(step.days for step in others))
    far = _far(points)
    return is_alone and last.grown_bytes <= far and breaks_the_trend(last, others, far)


def breaks_the_trend(step: Step, others: Sequence[Step], far: float) -> bool:
    """In a history that grows in lumps, one more lump does not."""
    if len(others) < _FEWEST_TO_JUDGE:
        return False
    expected = statistics.median(each.rate for each in others) * step.days
    lump = max(each.grown_bytes for each in others)
    return abs(step.grown_bytes - expected) > max(far, 2 * lump) + abs(expected) / 2


def _far(points: Sequence[Point]) -> float:
    usual = statistics.median(abs(step.grown_bytes) for step in steps_of(points))
    return max(_FAR * usual, _LEAST_PART * max(point.size_bytes for point in points))


def without_one_large_fall(steps: Sequence[Step]) -> tuple[list[Step], Step | None]:
    """The other steps, and the delete. Deletes that come again and again are part of the trend.

    Ceph may take days over one. If as much came as quickly as it went, the data was moved, or its
    pool made anew: both are left out then, and there was no delete.
    """
    runs = itertools.groupby(steps, key=lambda step: step.grown_bytes < 0)
    falls = sorted((list(run) for is_fall, run in runs if is_fall), key=_grown)
    if not falls or 2 * len(falls[0]) > len(steps):
        return list(steps), None
    others, size = [step for step in steps if step not in falls[0]], -_grown(falls[0])
    usual_rate = statistics.median(abs(step.rate) for step in others)
    usual = usual_rate * min(step.days for step in falls[0])
    if size <= (_LARGE * max(usual, -_grown(falls[1])) if falls[1:] else usual):
        return list(steps), None
    runs = itertools.groupby(others, key=lambda step: step.rate > _LARGE * usual_rate)
    rises = [list(run) for is_rise, run in runs if is_rise]
    rise = min(rises, key=lambda run: abs(_grown(run) - size), default=[])
    if size / 2 <= _grown(rise) <= 2 * size and len(rise) < len(others):
        return [step for step in others if step not in rise], None
    return others, joined(falls[0])


def _grown(steps: Sequence[Step]) -> float:
    return sum(step.grown_bytes for step in steps)
