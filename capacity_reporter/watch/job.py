"""Work that may hang, run where it can hold up nothing else."""

import functools
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from capacity_reporter.exception import AccessDenied
from capacity_reporter.fault import Fault
from capacity_reporter.watch.threads import Threads

# Runs a blocking call. Under eventlet it must hand the call to a native thread.
Offload = Callable[[Callable[[], Any]], Any]
Work = Generator[None, None, None]

# Polls come about once a second, and one that is a little early must not cost a whole round.
_EARLY_SECONDS = 0.2
_FINISHED = object()


def call_directly(function: Callable[[], Any]) -> Any:
    return function()


class Runner:
    """What the jobs of one program share."""

    def __init__(self, offload: Offload = call_directly) -> None:
        self.offload = offload
        self.cancelled = threading.Event()
        self.job_finished = threading.Event()
        self.threads = Threads()


class Job:
    """Runs one piece of recurring work on another thread, and keeps its fault.

    It has at most one run at a time: while one hangs, `is_due` is false, and nothing waits for it.
    """

    def __init__(
        self, subject: str, runner: Runner, requests_per_step: int = 1, fault: Fault | None = None
    ) -> None:
        self.fault = Fault(subject) if fault is None else fault
        self.requests_per_step = requests_per_step
        self.running = False
        self.started_at = self.progress_at = float("-inf")
        self._runner = runner
        self._step_started_at: float | None = None

    @property
    def seconds_in_step(self) -> float:
        """How long the call under way has taken, without the wait for its turn."""
        started_at = self._step_started_at
        return 0 if started_at is None else time.monotonic() - started_at

    def is_due(self, interval: float) -> bool:
        return not self.running and time.monotonic() - self.started_at >= interval - _EARLY_SECONDS

    def start(self, function: Callable[[], None]) -> None:
        def one_step() -> Work:
            function()
            yield

        self.start_steps(one_step())

    def start_steps(self, work: Work) -> None:
        """Run a generator, which can be cancelled wherever it yields.

        The steps may run on native threads under eventlet, so they must not log or take a lock.
        """
        self.running = True
        self.started_at = self.progress_at = time.monotonic()
        step = functools.partial(self._take_step, work)
        may_hang = bool(self.fault) and not isinstance(self.fault.error, AccessDenied)
        self._runner.threads.submit(step, may_hang=may_hang)

    def _take_step(self, work: Work) -> bool:
        """Say whether the run goes on."""
        runner, error = self._runner, None
        try:
            if not runner.cancelled.is_set():
                if runner.offload(functools.partial(self._timed, work)) is not _FINISHED:
                    self.progress_at = time.monotonic()
                    return True
                self.fault.end()
            runner.offload(work.close)
        except Exception as raised:
            error = raised
        # Outside any `except`, where oslo.log would add the exception to the line again.
        if error:
            self.fault.begin(error)
        # Its traceback holds this frame, and with it a connection that is no longer wanted.
        del error
        self.running = False
        runner.job_finished.set()
        return False

    def _timed(self, work: Work) -> object:
        self._step_started_at = time.monotonic()
        try:
            return next(work, _FINISHED)
        finally:
            self._step_started_at = None
