"""Keeps the walks to a share of a core, in a process that has more urgent work."""

import time
from collections.abc import Callable
from typing import Any

from capacity_reporter.watch.job import Offload


class Paced:
    """An `Offload` whose calls, from all jobs together, pay for their CPU time with a rest.

    Time spent waiting for Ceph is free, so a pool that hangs slows no other.
    """

    def __init__(self, offload: Offload, core_share: float) -> None:
        self._offload = offload
        self._rest_per_cpu_second = 1 / core_share - 1
        self._rested_at = 0.0

    def __call__(self, function: Callable[[], Any]) -> Any:
        def timed() -> tuple[Any, float]:
            started = time.thread_time()
            return function(), time.thread_time() - started

        time.sleep(max(0, self._rested_at - time.monotonic()))
        result, cpu_seconds = self._offload(timed)
        rest = cpu_seconds * self._rest_per_cpu_second
        self._rested_at = max(self._rested_at, time.monotonic()) + rest
        return result
