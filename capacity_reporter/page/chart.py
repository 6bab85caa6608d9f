"""A set of disks' history and forecast, as coordinates from 0 to 100. The top left is 0, 0."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from capacity_reporter.views.forecast.cluster import DAYS_A_MONTH, Outlook
from capacity_reporter.views.forecast.trend import Curve

_STEPS = 24
# With less between two lines, their labels go to different sides.
_CROWDED = 14


class Level(NamedTuple):
    name: str
    size_bytes: int
    y: float
    is_labelled_below: bool


@dataclass(frozen=True)
class Chart:
    # Each is the `points` of an SVG shape.
    history: str
    likely: str
    range: str
    today_x: float
    levels: tuple[Level, ...]
    first_day: date
    last_day: date
    bottom_bytes: float
    top_bytes: float


def chart_of(outlook: Outlook) -> Chart | None:
    """None without a history."""
    row, points, trend = outlook.row, outlook.points, outlook.trend
    if not trend or len(points) < 2:
        return None
    today, start = row.counted_at.date(), points[0].day
    # A little past the range's end, but never so far that the history is a speck.
    end = row.months * DAYS_A_MONTH
    if (last := row.nearfull_latest or row.nearfull_date) and last > today:
        end = min(end, 1.15 * (last - today).days)
    end = min(max(end, -start / 3), -start * 6)
    days = [end * step / _STEPS for step in range(_STEPS + 1)]

    def ahead(curve: Curve) -> list[tuple[float, float]]:
        return [(day, max(0, row.used_bytes + curve.grown(day))) for day in days]

    limits = {"Nearly full": row.nearfull_bytes}
    if row.unrecoverable_bytes is not None:
        limits["Too full to recover"] = row.unrecoverable_bytes
    likely, fastest, slowest = map(ahead, (trend.likely, trend.fastest, trend.slowest))
    sizes = [size for _, size in (*points, *likely, *slowest)] + list(limits.values())
    margin = 0.14 * (max(sizes) - min(sizes)) or 1
    bottom, top = max(0, min(sizes) - margin), max(sizes) + margin

    def x(day: float) -> float:
        return round(100 * (day - start) / (end - start), 2)

    def y(size: float) -> float:
        return round(100 * (top - size) / (top - bottom), 2)

    def shape(pairs: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{x(day)},{y(size)}" for day, size in pairs)

    highest, lower = max(limits.values()), min(limits, key=limits.__getitem__)
    is_crowded = len(limits) > 1 and y(limits[lower]) - y(highest) < _CROWDED
    return Chart(
        history=shape(points),
        likely=shape(likely),
        range=shape((*fastest, *slowest[::-1])),
        today_x=x(0),
        levels=tuple(
            Level(n, size, y(size), is_crowded and n == lower) for n, size in limits.items()
        ),
        first_day=(row.counted_at + timedelta(days=start)).date(),
        last_day=(row.counted_at + timedelta(days=end)).date(),
        bottom_bytes=bottom,
        top_bytes=top,
    )
