"""Work that may hang, run where it can hold up nothing else."""

import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from capacity_reporter.fault import Fault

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


class Job:
    """At most one run at a time, on a thread of its own: a hung run is skipped, never joined."""

    def __init__(self, subject: str, runner: Runner, requests_per_step: int = 1) -> None:
        self.fault = Fault(subject)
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
        threading.Thread(
            target=self._run, args=[work], name=self.fault.subject, daemon=True
        ).start()

    def _run(self, work: Work) -> None:
        try:
            # Outside any `except`, where oslo.log would add the exception to the line again.
            if error := self._step_through(work):
                self.fault.begin(error)
            elif not self._runner.cancelled.is_set():
                self.fault.end()
        finally:
            self.running = False
            self._runner.job_finished.set()

    def _step_through(self, work: Work) -> Exception | None:
        def step() -> object:
            self._step_started_at = time.monotonic()
            try:
                return next(work, _FINISHED)
            finally:
                self._step_started_at = None

        runner = self._runner
        try:
            while runner.offload(step) is not _FINISHED:
                self.progress_at = time.monotonic()
                if runner.cancelled.is_set():
                    runner.offload(work.close)
                    break
        except Exception as error:
            return error
        return None
