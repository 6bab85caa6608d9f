"""Making a plan's moves, through Cinder's API.

Nothing is stored: Cinder goes on with a move if this process ends, and its own records tell the
next run where things stand. No state is ever reset, and nothing is deleted.
"""

from __future__ import annotations

import contextlib
import enum
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from capacity_reporter.exception import (
    CapacityReporterError,
    CloudError,
    NotYet,
    Objection,
    Refused,
    VolumeChanged,
)
from capacity_reporter.model.cinder import Volume
from capacity_reporter.moving.turn import turn
from capacity_reporter.settings import service_of

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder
    from capacity_reporter.moving.clearance import Clearance
    from capacity_reporter.moving.guard import Guard
    from capacity_reporter.views.rebalance.plan import Move

POLL_SECONDS = 1
# A move's deadline, unless the operator gives one: this long, and its bytes at these rates.
BASE_SECONDS = 600
_COPIED_BYTES_PER_SECOND = 10 * 2**20
# Cinder's copy also reads the objects that do not exist.
_PROVISIONED_BYTES_PER_SECOND = 2**30
# A QoS limit gives the least time that a copy can take.
_TIMES_THE_QOS_SECONDS = 2
# A check reads Ceph's maps, so a move that waits is checked ever less often.
_LEAST_POLLS_BETWEEN_CHECKS, _MOST_POLLS_BETWEEN_CHECKS = 4, 30


class Ending(enum.Enum):
    MOVED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()


@dataclass(frozen=True)
class Result:
    move: Move
    outcome: Ending
    explanation: str = ""
    # Where a volume that has moved is now.
    backend: str | None = field(default=None, compare=False)


class Afterwards(NamedTuple):
    # A sentence on each way in which the cloud did not change as planned.
    faults: tuple[str, ...] = ()
    remark: str = ""


@dataclass(frozen=True)
class _Flight:
    clearance: Clearance
    started_at: float


@dataclass
class _Wait:
    """That of the next move, whose check has said `NotYet`."""

    # When it began, or when the last of our own moves ended.
    since: float
    polls: float = _LEAST_POLLS_BETWEEN_CHECKS
    next_check_at: float = 0.0


class Mover:
    """Checks each move, asks Cinder to make it, and follows it to its end."""

    def __init__(
        self,
        cinder: Cinder,
        guard: Guard,
        parallel: int,
        timeout: float | None,
        on_wait: Callable[[Move, str], None],
        on_progress: Callable[[Move, int], None],
    ) -> None:
        self._cinder, self._guard = cinder, guard
        self._parallel, self._timeout, self._on_wait = parallel, timeout, on_wait
        # Once this is set, as by a signal's handler, the moves in flight are the last.
        self.is_stopping = False
        self._flights: dict[Move, _Flight] = {}
        self._wait: _Wait | None = None
        self._on_progress, self._has_moved_live = on_progress, False

    @property
    def in_flight(self) -> list[Move]:
        return list(self._flights)

    def run(self, moves: Iterable[Move]) -> Iterator[Result]:
        """Make the moves, at most `parallel` at a time, and yield each result as it comes.

        After a failure no move starts, and those in flight are followed to their end. Moves start
        in their order, since a later one may need the room that an earlier one frees.
        """
        waiting = deque(moves)
        while (waiting and not self.is_stopping) or self._flights:
            ended = [result for move in self.in_flight if (result := self._look_at(move))]
            if not ended and waiting and self._may_start(waiting[0]):
                ended += filter(None, [self._start(waiting[0])])
                if not self._wait:
                    waiting.popleft()
            elif not ended:
                time.sleep(POLL_SECONDS)
            for result in ended:
                self._flights.pop(result.move, None)
                if result.outcome is Ending.MOVED:
                    self._has_moved_live |= bool(result.move.server_id)
                    self._wait = self._wait and _Wait(time.monotonic())
                if result.outcome is Ending.FAILED:
                    waiting.clear()
                yield result

    def on_clones(self, move: Move) -> list[str]:
        """For a move that failed, or was not followed to its end."""
        try:
            return [sentence for sentence, _ in self._guard.followed(move).clones()]
        except CloudError:
            return ["Whether a clone of it began during the move is unknown."]

    def _may_start(self, move: Move) -> bool:
        # The first live move goes alone, as it shows whether Cinder can call Nova at all.
        hosts = {other.compute_host for other in self._flights if other.server_id}
        if move.server_id and hosts and (move.compute_host in hosts or not self._has_moved_live):
            return False
        is_due = not self._wait or time.monotonic() >= self._wait.next_check_at
        return is_due and not self.is_stopping and len(self._flights) < self._parallel

    def _start(self, move: Move) -> Result | None:
        wait, self._wait = self._wait, None
        try:
            with turn():
                clearance = self._guard.clear(move)
                return None if self.is_stopping else self._request(move, clearance)
        except Objection as objection:
            if isinstance(objection, NotYet) and self._waits(move, wait, str(objection)):
                return None
            return Result(move, Ending.SKIPPED, str(objection))
        except CapacityReporterError as error:
            return Result(move, Ending.FAILED, f"It could not be checked, and stays: {error}.")

    def _waits(self, move: Move, wait: _Wait | None, why: str) -> bool:
        now = time.monotonic()
        if not wait:
            self._on_wait(move, why)
        wait = wait or _Wait(now)
        since = now if self._flights else wait.since
        if now - since <= (self._timeout or BASE_SECONDS):
            polls = min(wait.polls * 1.2, _MOST_POLLS_BETWEEN_CHECKS)
            self._wait = _Wait(since, polls, now + wait.polls * POLL_SECONDS)
        return bool(self._wait)

    def _request(self, move: Move, clearance: Clearance) -> Result | None:
        # Noted first, as Cinder may take the request even if we never see its answer.
        self._flights[move] = _Flight(clearance, time.monotonic())
        try:
            if move.new_volume_type:
                self._cinder.retype(move.volume_id, move.new_volume_type)
            else:
                self._cinder.migrate(move.volume_id, clearance.host)
        except VolumeChanged:
            self._guard.forget(move)
            why = "It was deleted, reserved or changed at the last moment, so Cinder left it."
            return Result(move, Ending.SKIPPED, why)
        except Refused as error:
            why = f"The move did not start. Cinder refused the move: {error}"
            return Result(move, Ending.FAILED, why)
        except CloudError as error:
            return self._unfinished(move, f"Cinder may or may not have started the move: {error}.")
        return None

    def _look_at(self, move: Move) -> Result | None:
        cause = ""
        try:
            volume = self._cinder.volume(move.volume_id)
            if not volume or not volume.is_moving:
                if result := self._ended(move, volume):
                    return result
                cause = ", as Cinder is still removing an image"
            elif (arrived := self._guard.followed(move).progress()) is not None:
                self._on_progress(move, arrived)
        except CapacityReporterError as error:
            # The move does not need the API, which may well be back before the deadline.
            cause = f", or could not be checked ({error})"
        flight = self._flights[move]
        seconds = self._timeout or _seconds_for(move, flight.clearance)
        if time.monotonic() - flight.started_at > seconds:
            return self._unfinished(move, f"The move did not end in {seconds:.0f} s{cause}.")
        return None

    def _ended(self, move: Move, volume: Volume | None) -> Result | None:
        followed = self._guard.followed(move)
        if volume and not _has_arrived(move, volume):
            advice = followed.wreckage(has_ended=True)
            return self._unfinished(move, "The move failed.", advice) if advice else None
        if (after := followed.aftermath(volume)) is None:
            return None
        if after.faults:
            first = "It has moved, but not as planned." if volume else "It has been deleted."
            return Result(
                move, Ending.FAILED, " ".join([first, *after.faults, after.remark]).rstrip()
            )
        if not volume:
            return Result(move, Ending.SKIPPED, "It was deleted during or after the move.")
        return Result(move, Ending.MOVED, after.remark, volume.backend)

    def _unfinished(self, move: Move, cause: str, advice: str | None = None) -> Result:
        if not advice:
            with contextlib.suppress(CapacityReporterError):
                advice = self._guard.followed(move).wreckage(has_ended=False)
        advice = advice or advice_on(self._flights[move].clearance)
        return Result(move, Ending.FAILED, " ".join([cause, advice, *self.on_clones(move)]))


def advice_on(clearance: Clearance) -> str:
    """For a move that may have been cut short, when nothing more is known."""
    if not clearance.is_by_driver:
        return (
            f"Whether its newest data is in {clearance.source_image} or in a target volume is "
            "unknown: remove nothing, and stop no server, before you read Recovery in "
            "docs/live.md."
        )
    return (
        f"The volume may stay locked. Its data is in {clearance.source_image} or "
        f"{clearance.destination_image}: remove neither before you read Recovery in "
        "docs/rebalance.md."
    )


def _has_arrived(move: Move, volume: Volume) -> bool:
    backend = volume.service
    if move.new_volume_type:
        return backend != service_of(move.source)
    return backend == service_of(move.destination)


def _seconds_for(move: Move, clearance: Clearance) -> float:
    return (
        BASE_SECONDS
        + clearance.copy_bytes / _COPIED_BYTES_PER_SECOND
        + move.size_bytes / _PROVISIONED_BYTES_PER_SECOND
        + clearance.qos_seconds * _TIMES_THE_QOS_SECONDS
    )
