"""Replaces a worker that hangs. cotyledon replaces only one that dies."""

import contextlib
import logging
import multiprocessing
import os
import signal
import threading
import time

LOG = logging.getLogger(__name__)
# When the whole service was paused, the worker needs a moment to show that it is alive.
_CONFIRMATIONS = 3


class Watchdog:
    """Kills the worker when it has made no progress for `timeout` seconds.

    It runs in the parent process, so it works whatever has become of the worker's interpreter.
    """

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._worker_pid = multiprocessing.RawValue("q", 0)
        self._progress_at = multiprocessing.RawValue("d", 0.0)

    def note_progress(self, instant: float) -> None:
        """For the worker to call. The monotonic clock is the same in every process of a host."""
        self._progress_at.value = instant
        self._worker_pid.value = os.getpid()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def _watch(self) -> None:
        overdue = 0
        while True:
            time.sleep(1)
            pid, stalled = self._worker_pid.value, time.monotonic() - self._progress_at.value
            overdue = overdue + 1 if pid and stalled > self.timeout else 0
            if overdue >= _CONFIRMATIONS:
                self._worker_pid.value = 0
                self._kill(pid, stalled)

    def _kill(self, pid: int, stalled: float) -> None:
        with contextlib.suppress(ChildProcessError, ProcessLookupError):
            # Raises unless the process is still our child: its id may have gone to another.
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            LOG.error("Worker %d has been stuck for %.0f s; replacing it", pid, stalled)
            os.kill(pid, signal.SIGKILL)
