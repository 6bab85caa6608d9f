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
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from capacity_reporter.cloud.records import (
    CloudError,
    NotYet,
    Objection,
    Refused,
    Volume,
    VolumeChanged,
    service_of,
)
from capacity_reporter.exception import CapacityReporterError

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder
    from capacity_reporter.planning.rebalance.plan import Move
    from capacity_reporter.planning.rebalance.recheck import Clearance

POLL_SECONDS = 1
# A move's deadline, unless the operator gives one: this long, and its bytes at these rates.
BASE_SECONDS = 600
_COPIED_BYTES_PER_SECOND = 10 * 2**20
# Cinder's copy also reads the objects that do not exist.
_PROVISIONED_BYTES_PER_SECOND = 2**30
# A QoS limit gives the least time that a copy can take.
_TIMES_THE_QOS_SECONDS = 2
# A check reads Ceph's maps, so a move that waits is not checked at every poll.
_POLLS_BETWEEN_CHECKS = 4


class Outcome(enum.Enum):
    MOVED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()


@dataclass(frozen=True)
class Result:
    move: Move
    outcome: Outcome
    explanation: str = ""


class Aftermath(NamedTuple):
    # A sentence on each way in which the cloud did not change as planned.
    faults: tuple[str, ...] = ()
    remark: str = ""


class Inspector(Protocol):
    """What looks at a move once it has been cleared."""

    def forget(self, move: Move) -> None:
        """Cinder did not start it."""

    def suspect_clones(self, move: Move) -> Iterable[str]: ...

    def aftermath(self, move: Move, volume: Volume | None) -> Aftermath: ...


@dataclass(frozen=True)
class _Flight:
    clearance: Clearance
    started_at: float


@dataclass
class _Wait:
    """That of the next move, whose check has said `NotYet`."""

    # When it began, or when the last of our own moves ended.
    since: float
    next_check_at: float = 0.0


class Mover:
    def __init__(
        self,
        cinder: Cinder,
        clear: Callable[[Move], Clearance],
        parallel: int,
        timeout: float | None,
        inspector: Inspector | None = None,
        turn: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
        on_wait: Callable[[Move, str], None] = lambda _move, _why: None,
    ) -> None:
        """`turn` is held from a move's check until Cinder has its request."""
        self._cinder, self._clear = cinder, clear
        self._parallel, self._timeout = parallel, timeout
        self._inspector, self._turn, self._on_wait = inspector, turn, on_wait
        self._flights: dict[Move, _Flight] = {}
        self._wait: _Wait | None = None

    @property
    def in_flight(self) -> list[Move]:
        return list(self._flights)

    def run(self, moves: Iterable[Move]) -> Iterator[Result]:
        """After a failure no move starts, and those in flight are followed to their end.

        Moves start in their order, since a later one may need the room that an earlier one frees.
        """
        waiting = deque(moves)
        while waiting or self._flights:
            ended = [result for move in self.in_flight if (result := self._look_at(move))]
            if not ended and waiting and self._may_start():
                ended += filter(None, [self._start(waiting[0])])
                if not self._wait:
                    waiting.popleft()
            elif not ended:
                time.sleep(POLL_SECONDS)
            for result in ended:
                self._flights.pop(result.move, None)
                if result.outcome is Outcome.FAILED:
                    waiting.clear()
                yield result

    def suspect_clones(self, move: Move) -> list[str]:
        """For a move that was not followed to its end."""
        try:
            return list(self._inspector.suspect_clones(move)) if self._inspector else []
        except CloudError:
            return ["Whether a clone of it began during the move is unknown."]

    def _may_start(self) -> bool:
        is_due = not self._wait or time.monotonic() >= self._wait.next_check_at
        return is_due and len(self._flights) < self._parallel

    def _start(self, move: Move) -> Result | None:
        wait, self._wait = self._wait, None
        try:
            with self._turn():
                return self._request(move, self._clear(move))
        except Objection as objection:
            if isinstance(objection, NotYet) and self._waits(move, wait, str(objection)):
                return None
            return Result(move, Outcome.SKIPPED, str(objection))
        except CapacityReporterError as error:
            return Result(move, Outcome.FAILED, f"It could not be checked, and stays: {error}.")

    def _waits(self, move: Move, wait: _Wait | None, why: str) -> bool:
        now = time.monotonic()
        if not wait:
            self._on_wait(move, why)
        since = wait.since if wait and not self._flights else now
        if now - since <= (self._timeout or BASE_SECONDS):
            self._wait = _Wait(since, now + _POLLS_BETWEEN_CHECKS * POLL_SECONDS)
        return bool(self._wait)

    def _request(self, move: Move, clearance: Clearance) -> Result | None:
        # Noted first, as Cinder may take the request even if we never see its answer.
        self._flights[move] = _Flight(clearance, time.monotonic())
        try:
            self._cinder.migrate(move.volume_id, clearance.host)
        except VolumeChanged:
            if self._inspector:
                self._inspector.forget(move)
            why = "It was deleted, reserved or changed at the last moment, so Cinder left it."
            return Result(move, Outcome.SKIPPED, why)
        except Refused as error:
            why = f"The move did not start. Cinder refused the move: {error}"
            return Result(move, Outcome.FAILED, why)
        except CloudError as error:
            return self._unfinished(move, f"Cinder may or may not have started the move: {error}.")
        return None

    def _look_at(self, move: Move) -> Result | None:
        cause = ""
        try:
            volume = self._cinder.volume(move.volume_id)
            if not volume or not volume.is_migrating:
                return self._ended(move, volume)
        except CapacityReporterError as error:
            # The move does not need the API, which may well be back before the deadline.
            cause = f", or could not be checked ({error})"
        flight = self._flights[move]
        seconds = self._timeout or _seconds_for(move, flight.clearance)
        if time.monotonic() - flight.started_at > seconds:
            return self._unfinished(move, f"The move did not end in {seconds:.0f} s{cause}.")
        return None

    def _ended(self, move: Move, volume: Volume | None) -> Result:
        if volume and service_of(volume.backend or "") != service_of(move.destination):
            return self._unfinished(
                move, "The move failed. The log of cinder-scheduler or cinder-volume says why."
            )
        after = self._inspector.aftermath(move, volume) if self._inspector else Aftermath()
        if after.faults:
            first = "It has moved, but not as planned." if volume else "It has been deleted."
            return Result(move, Outcome.FAILED, " ".join([first, *after.faults]))
        if not volume:
            return Result(move, Outcome.SKIPPED, "It was deleted during or after the move.")
        return Result(move, Outcome.MOVED, after.remark)

    def _unfinished(self, move: Move, cause: str) -> Result:
        images = self._flights[move].clearance
        advice = (
            f"The volume may stay locked. Its data is in {images.source_image} or "
            f"{images.destination_image}: remove neither before you read Recovery in "
            "docs/rebalance.md."
        )
        return Result(move, Outcome.FAILED, " ".join([cause, advice, *self.suspect_clones(move)]))


def _seconds_for(move: Move, clearance: Clearance) -> float:
    copy_bytes = move.copy_bytes if clearance.copy_bytes is None else clearance.copy_bytes
    return (
        BASE_SECONDS
        + copy_bytes / _COPIED_BYTES_PER_SECOND
        + move.size_bytes / _PROVISIONED_BYTES_PER_SECOND
        + (clearance.qos_seconds or 0) * _TIMES_THE_QOS_SECONDS
    )
