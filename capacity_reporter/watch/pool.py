"""When one pool is checked and swept, and with which key."""

import time
from collections.abc import Sequence

from capacity_reporter.driver import Session
from capacity_reporter.exception import AccessDenied
from capacity_reporter.fault import Fault
from capacity_reporter.watch.inventory import Inventory
from capacity_reporter.watch.job import Job, Runner, Work
from capacity_reporter.watch.snapshot import Walk

_PASS_INTERVAL = 1
_CHECK_INTERVAL = 1.8
_MAX_CHECK_INTERVAL = 5
_DENIED_RETRY_INTERVAL = 30


class PoolWatch:
    def __init__(
        self, pool_id: int, name: str, inventory: Inventory, runner: Runner, pending_timeout: float
    ) -> None:
        self._pool_id = pool_id
        self.name = name
        self._pending_timeout = pending_timeout
        self.inventory = inventory
        self.job = Job(f"pool {name}", runner)
        self.problems = Fault(f"the count of pool {name}")
        self.first_walk_seconds: float | None = None
        self.last_pass_seconds: float | None = None
        self._created_at = time.monotonic()
        self._session: Session | None = None
        self._sessions_denied = 0
        self._next_check_at = 0.0
        self._sweep_credit = 0.0

    def walk(self) -> Walk:
        return Walk(
            images_seen=len(self.inventory),
            is_counted=self.inventory.count is not None,
            has_fault=bool(self.job.fault),
            first_seconds=self.first_walk_seconds,
            last_seconds=self.last_pass_seconds,
        )

    def was_tried(self, sessions: Sequence[Session]) -> bool:
        """Whether the first walk has ended, in a count or in a fault."""
        if self.inventory.count:
            return True
        return bool(self.job.fault) and not self._has_new_key(sessions)

    @property
    def seconds_since_check(self) -> float:
        count = self.inventory.count
        return time.monotonic() - (count.checked_at if count else self._created_at)

    def poll(self, sessions: Sequence[Session], sweep_seconds: float) -> None:
        count = self.inventory.count
        self.problems.set(
            f"incomplete: {'; '.join(count.problems)}; repair or remove each of these"
            if count and count.problems
            else None
        )
        interval = _PASS_INTERVAL
        if isinstance(self.job.fault.error, AccessDenied):
            interval = 0 if self._has_new_key(sessions) else _DENIED_RETRY_INTERVAL
        if not self.job.is_due(interval):
            return
        if count:
            # Time lost to a fault is not made up for: that would be a burst on a weak cluster.
            elapsed = min(time.monotonic() - self.job.started_at, 1.2 * _PASS_INTERVAL)
            self._sweep_credit += len(self.inventory) * elapsed / sweep_seconds
        reads = int(self._sweep_credit)
        self._sweep_credit -= reads
        if reads or count is None or self.job.fault or time.monotonic() >= self._next_check_at:
            self.job.start_steps(self._pass_with_any_key(sessions, reads, sweep_seconds))
        else:
            self.job.started_at = time.monotonic()

    def _has_new_key(self, sessions: Sequence[Session]) -> bool:
        denied = isinstance(self.job.fault.error, AccessDenied)
        return denied and len(sessions) > self._sessions_denied

    def _pass_with_any_key(self, sessions: Sequence[Session], reads: int, sweep: float) -> Work:
        started = time.monotonic()
        candidates = sorted(sessions, key=lambda session: session is not self._session)
        for session in candidates:
            try:
                yield from self._pass(session, reads)
            except AccessDenied:
                if session is candidates[-1]:
                    self._sessions_denied = len(sessions)
                    raise
            else:
                self._session = session
                break
        # For as long as a scheduler may have a placement waiting for one of them.
        self.inventory.publish(remember_seconds=sweep + self._pending_timeout)
        self.last_pass_seconds = time.monotonic() - started
        self.first_walk_seconds = self.first_walk_seconds or self.last_pass_seconds

    def _pass(self, session: Session, reads: int) -> Work:
        started = time.monotonic()
        with session.open_pool(self._pool_id) as reader:
            if started >= self._next_check_at or self.job.fault:
                yield from self.inventory.check(reader)
                if self.inventory.count:
                    # A large pool under churn is listed for at most a quarter of the time.
                    pause = min(4 * (time.monotonic() - started), _MAX_CHECK_INTERVAL)
                    self._next_check_at = started + max(_CHECK_INTERVAL, pause)
            yield from self.inventory.sweep(reader, reads)
