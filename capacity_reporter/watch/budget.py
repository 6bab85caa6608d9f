"""Dividing one cluster's `sweep_max_reads_per_second` among all of its steady reads.

Only the first read of a new image, and the first walk, are not held to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

CHECK_INTERVAL = 1.8
_CHECKS_SHARE = 0.4
# A check sends its requests in one go, so a given minute may hold one more of them than most.
_BURST_MARGIN = 1.25
_LEAST_SWEEP_SHARE = 0.1
# Listing this many ids counts as one request, since large pages are not free.
_ENTRIES_PER_READ = 150


@dataclass(slots=True)
class Cost:
    requests: int = 0
    entries: int = 0
    # These keep their rate however seldom the checks are, so they are no reason to check less.
    rolling_requests: int = 0

    @property
    def effort(self) -> float:
        return self.requests + self.entries / _ENTRIES_PER_READ


class Demand(NamedTuple):
    images: int
    check_cost: Cost
    young_images: int
    recent_rereads: int


class Allowance(NamedTuple):
    check_interval: float
    # The same for every pool.
    sweep_seconds: float
    rereads_per_second: int


def divide(
    demands: Sequence[Demand], limit: float, sweep_interval: float, longest_interval: float = 60
) -> list[Allowance]:
    """Share `limit` requests a second among the pools, and return an allowance for each.

    Checks come first, then young images, and the sweep gets what is left. Whatever the limit, a
    pool is checked within `longest_interval`, so its report cannot expire.
    """
    costs = [demand.check_cost for demand in demands]
    wanted = _check_intervals([cost.effort for cost in costs], limit * _CHECKS_SHARE)
    intervals = [min(interval, longest_interval) for interval in wanted]
    checks = sum(
        (c.requests + c.rolling_requests) / t for c, t in zip(costs, intervals, strict=True)
    )
    left = max(limit - checks * _BURST_MARGIN, limit * _LEAST_SWEEP_SHARE)
    rereads = max(1, int(left / 2 / max(1, sum(bool(d.young_images) for d in demands))))
    sweep_rate = max(left - sum(d.recent_rereads for d in demands), left / 2)
    sweep_seconds = max(sweep_interval, sum(d.images for d in demands) / sweep_rate)
    return [Allowance(interval, sweep_seconds, rereads) for interval in intervals]


def _check_intervals(efforts: Sequence[float], rate: float) -> list[float]:
    """Return the seconds between each pool's checks, so that together they keep to the rate.

    Each pool gets an equal part of the rate, and what a cheap one leaves goes to the others.
    """
    intervals = [CHECK_INTERVAL] * len(efforts)
    for done, index in enumerate(sorted(range(len(efforts)), key=efforts.__getitem__)):
        if effort := efforts[index]:
            intervals[index] = max(CHECK_INTERVAL, effort * (len(efforts) - done) / rate)
            rate -= effort / intervals[index]
    return intervals
