"""Tells when a cgroup's CPU limit is what makes the reports late."""

import contextlib
import time
from pathlib import Path

from capacity_reporter.fault import Fault

_WINDOW_SECONDS = 10
_LATE_SECONDS = 10
_THROTTLED_SHARE = 0.5
# The key in `cpu.stat`, and its unit, for cgroup v1 and v2.
_SECONDS_PER_UNIT = {"throttled_time": 1e-9, "throttled_usec": 1e-6}


def throttled_seconds(root: Path = Path("/")) -> float | None:
    """For how long this process's cgroup has been held back. None with no CPU controller."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            mount = root / "sys/fs/cgroup" / controllers
            own = mount / path.lstrip("/")
            # A container sees its own cgroup at the top of the mount.
            with contextlib.suppress(OSError):
                for entry in (
                    ((own if own.is_dir() else mount) / "cpu.stat").read_text().splitlines()
                ):
                    key, value = entry.split()
                    if key in _SECONDS_PER_UNIT:
                        return int(value) * _SECONDS_PER_UNIT[key]
    return None


class ThrottleWatch:
    def __init__(self) -> None:
        self._fault = Fault("the CPU limit")
        self._start_window()

    def _start_window(self) -> None:
        self._started_at, self._throttled_before = time.monotonic(), throttled_seconds() or 0.0
        self._oldest = 0.0

    def observe(self, report_age: float) -> None:
        self._oldest = max(self._oldest, report_age)
        elapsed = time.monotonic() - self._started_at
        if elapsed < _WINDOW_SECONDS:
            return
        share = min(1.0, ((throttled_seconds() or 0.0) - self._throttled_before) / elapsed)
        if share < _THROTTLED_SHARE:
            self._fault.end()
        elif self._oldest > _LATE_SECONDS:
            self._fault.set(
                f"reports are {self._oldest:.0f} s late because the service is throttled "
                f"{share:.0%} of the time; raise CPUQuota, or lower sweep_max_reads_per_second"
            )
        self._start_window()
