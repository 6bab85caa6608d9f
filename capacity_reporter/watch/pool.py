"""When one pool is checked and swept, and with which key."""

import time
from collections.abc import Sequence

from capacity_reporter.exception import AccessDenied
from capacity_reporter.fault import Fault
from capacity_reporter.model.census import Walk
from capacity_reporter.watch.budget import CHECK_INTERVAL, Demand
from capacity_reporter.watch.driver import Session
from capacity_reporter.watch.inventory import Inventory
from capacity_reporter.watch.job import Job, Runner, Work
from capacity_reporter.watch.listing import listing_seconds

_PASS_INTERVAL = 1
_DENIED_RETRY_INTERVAL = 30
# Fewer reads than this wait for the next check, which saves many small pools a pass each second.
_READS_WORTH_A_PASS = 50
# A busy host or a slow OSD costs a few seconds now and then.
_LATE_SECONDS = 10


class PoolWatch:
    """Keeps one pool's inventory current, by starting its checks and sweeps when they are due."""

    def __init__(
        self, pool_id: int, name: str, inventory: Inventory, runner: Runner, pending_timeout: float
    ) -> None:
        self._pool_id = pool_id
        self.name = name
        self._pending_timeout = pending_timeout
        self.inventory = inventory
        # The cluster logs the faults of all its pools together.
        self.job = Job(f"pool {name}", runner, fault=Fault(f"pool {name}", is_logged=False))
        self.problems = Fault(f"the count of pool {name}")
        self.first_walk_seconds: float | None = None
        self.last_pass_seconds: float | None = None
        self._created_at = self._credited_at = time.monotonic()
        self._session: Session | None = None
        self._sessions_denied = 0
        self._checked_at = float("-inf")
        self._check_interval = CHECK_INTERVAL
        self._sweep_credit = 0.0

    def walk(self) -> Walk:
        return Walk(
            images_seen=len(self.inventory),
            is_counted=self.inventory.count is not None,
            has_fault=bool(self.job.fault),
            first_seconds=self.first_walk_seconds,
            last_seconds=self.last_pass_seconds,
        )

    def demand(self) -> Demand:
        inventory = self.inventory
        rereads = inventory.rereads if inventory.young_count else 0
        return Demand(len(inventory), inventory.check_cost, inventory.young_count, rereads)

    def was_tried(self, sessions: Sequence[Session]) -> bool:
        """Whether the first walk has ended, in a count or in a fault."""
        if self.inventory.count:
            return True
        return bool(self.job.fault) and not self._has_new_key(sessions)

    @property
    def seconds_since_check(self) -> float:
        count = self.inventory.count
        return time.monotonic() - (count.checked_at if count else self._created_at)

    @property
    def is_behind(self) -> bool:
        """Whether a create or a delete would show much later than the manual says."""
        if self.inventory.count is None or self.job.fault:
            return False
        now = time.monotonic()
        round_seconds = now - (self.inventory.rolling_since or now)
        return (
            self._check_interval > listing_seconds(0) + _LATE_SECONDS
            or round_seconds > listing_seconds(len(self.inventory)) + _LATE_SECONDS
        )

    def poll(
        self,
        sessions: Sequence[Session],
        sweep_seconds: float,
        check_interval: float = CHECK_INTERVAL,
        most_rereads: int | None = None,
    ) -> None:
        """Start a pass if a check is due, the sweep has enough to read, or an image is young."""
        count, now = self.inventory.count, time.monotonic()
        self._check_interval = check_interval
        self.problems.set(
            f"incomplete: {'; '.join(count.problems)}; repair or remove each of these"
            if count and count.problems
            else None
        )
        # Time lost to a fault or a slow pass is not made up for: that would be a burst.
        elapsed, self._credited_at = min(now - self._credited_at, 1.2 * _PASS_INTERVAL), now
        if count and not self.job.fault and self._sweep_credit < _READS_WORTH_A_PASS:
            self._sweep_credit += len(self.inventory) * elapsed / sweep_seconds
        interval = _PASS_INTERVAL
        if isinstance(self.job.fault.error, AccessDenied):
            interval = 0 if self._has_new_key(sessions) else _DENIED_RETRY_INTERVAL
        if not self.job.is_due(interval):
            return
        checks = count is None or bool(self.job.fault) or now >= self._checked_at + check_interval
        if checks or self._sweep_credit >= _READS_WORTH_A_PASS or self.inventory.young_count:
            reads = int(self._sweep_credit)
            self._sweep_credit -= reads
            self._checked_at = now if checks else self._checked_at
            rereads = most_rereads if count else None
            work = self._pass_with_any_key(sessions, checks, reads, rereads, sweep_seconds)
            self.job.start_steps(work)

    def _has_new_key(self, sessions: Sequence[Session]) -> bool:
        denied = isinstance(self.job.fault.error, AccessDenied)
        return denied and len(sessions) > self._sessions_denied

    def _pass_with_any_key(
        self,
        sessions: Sequence[Session],
        checks: bool,
        reads: int,
        most_rereads: int | None,
        sweep_seconds: float,
    ) -> Work:
        started = time.monotonic()
        candidates = sorted(sessions, key=lambda session: session is not self._session)
        for session in candidates:
            try:
                with session.open_pool(self._pool_id) as reader:
                    if checks:
                        yield from self.inventory.check(reader, paced=True)
                    yield from self.inventory.sweep(reader, reads, most_rereads)
            except AccessDenied:
                if session is candidates[-1]:
                    self._sessions_denied = len(sessions)
                    raise
            else:
                self._session = session
                break
        # For as long as a scheduler may have a placement waiting for one of them.
        self.inventory.publish(remember_seconds=sweep_seconds + self._pending_timeout)
        self.last_pass_seconds = time.monotonic() - started
        self.first_walk_seconds = self.first_walk_seconds or self.last_pass_seconds
