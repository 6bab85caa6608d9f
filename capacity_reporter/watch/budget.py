"""Dividing one cluster's `sweep_max_reads_per_second` among all of its steady reads.

Only the first read of a new image, and the first walk, are not held to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

CHECK_INTERVAL = 1.8
# Whatever the limit, a pool is checked often enough that its report cannot expire.
_MAX_CHECK_INTERVAL = 60
_CHECKS_SHARE = 0.4
# A check sends its requests in one go, so a given minute may hold one more of them than most.
_BURST_MARGIN = 1.25
_LEAST_SWEEP_SHARE = 0.1
# Listing this many ids costs about as much as reading one header.
_ENTRIES_PER_READ = 50


@dataclass(slots=True)
class Cost:
    requests: int = 0
    entries: int = 0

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


def divide(demands: Sequence[Demand], limit: float, sweep_interval: float) -> list[Allowance]:
    """Checks come first, then young images, and the sweep gets what is left."""
    intervals = _check_intervals([d.check_cost.effort for d in demands], limit * _CHECKS_SHARE)
    checks = sum(d.check_cost.requests / every for d, every in zip(demands, intervals, strict=True))
    left = max(limit - checks * _BURST_MARGIN, limit * _LEAST_SWEEP_SHARE)
    rereads = max(1, int(left / 2 / max(1, sum(bool(d.young_images) for d in demands))))
    sweep_rate = max(left - sum(d.recent_rereads for d in demands), left / 2)
    sweep_seconds = max(sweep_interval, sum(d.images for d in demands) / sweep_rate)
    return [Allowance(interval, sweep_seconds, rereads) for interval in intervals]


def _check_intervals(efforts: Sequence[float], rate: float) -> list[float]:
    """Each pool gets an equal part of the rate, and what a cheap one leaves goes to the others."""
    intervals = [CHECK_INTERVAL] * len(efforts)
    for done, index in enumerate(sorted(range(len(efforts)), key=efforts.__getitem__)):
        if effort := efforts[index]:
            wanted = max(CHECK_INTERVAL, effort * (len(efforts) - done) / rate)
            intervals[index] = min(wanted, _MAX_CHECK_INTERVAL)
            rate -= effort / wanted
    return intervals
