"""Making a plan's moves, through Cinder's API.

Nothing is stored: Cinder goes on with a move if this process ends, and its own records tell the
next run where things stand. No state is ever reset, and nothing is deleted.
"""

import enum
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from capacity_reporter.cloud.records import CloudError, Refused
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.planning.rebalance.backends import service_of
from capacity_reporter.planning.rebalance.plan import Move
from capacity_reporter.planning.rebalance.recheck import Clearance, Objection

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder

POLL_SECONDS = 1
# A move's deadline, unless the operator gives one: this long, and its bytes at these rates.
BASE_SECONDS = 600
_COPIED_BYTES_PER_SECOND = 10 * 2**20
# Cinder's copy also reads the objects that do not exist.
_PROVISIONED_BYTES_PER_SECOND = 2**30


class Outcome(enum.Enum):
    MOVED = enum.auto()
    SKIPPED = enum.auto()
    FAILED = enum.auto()


@dataclass(frozen=True)
class Result:
    move: Move
    outcome: Outcome
    explanation: str = ""


@dataclass(frozen=True)
class _Flight:
    clearance: Clearance
    started_at: float


class Mover:
    def __init__(
        self,
        cinder: "Cinder",
        clear: Callable[[Move], Clearance],
        parallel: int,
        timeout: float | None,
    ) -> None:
        self._cinder, self._clear = cinder, clear
        self._parallel, self._timeout = parallel, timeout
        self._flights: dict[Move, _Flight] = {}

    @property
    def in_flight(self) -> list[Move]:
        return list(self._flights)

    def run(self, moves: Iterable[Move]) -> Iterator[Result]:
        """After a failure no move starts, and those in flight are followed to their end."""
        waiting = deque(moves)
        while waiting or self._flights:
            ended = [result for move in self.in_flight if (result := self._look_at(move))]
            if not ended and waiting and len(self._flights) < self._parallel:
                ended += filter(None, [self._start(waiting.popleft())])
            elif not ended:
                time.sleep(POLL_SECONDS)
            for result in ended:
                self._flights.pop(result.move, None)
                if result.outcome is Outcome.FAILED:
                    waiting.clear()
                yield result

    def _start(self, move: Move) -> Result | None:
        try:
            clearance = self._clear(move)
        except Objection as objection:
            return Result(move, Outcome.SKIPPED, str(objection))
        except CapacityReporterError as error:
            return Result(move, Outcome.FAILED, f"It could not be checked, and stays: {error}.")
        # Noted first, as Cinder may take the request even if we never see its answer.
        self._flights[move] = _Flight(clearance, time.monotonic())
        try:
            self._cinder.migrate(move.volume_id, clearance.host)
        except Refused as error:
            return Result(move, Outcome.FAILED, f"Cinder refused the move: {error}")
        except CloudError as error:
            return self._unfinished(move, f"Cinder may or may not have started the move: {error}.")
        return None

    def _look_at(self, move: Move) -> Result | None:
        cause = ""
        try:
            volume = self._cinder.volume(move.volume_id)
        except CloudError as error:
            # The move does not need the API, which may well be back before the deadline.
            cause = f" ({error})"
        else:
            if volume is None:
                return Result(move, Outcome.SKIPPED, "It was deleted during or after the move.")
            if not volume.is_migrating:
                if service_of(volume.backend or "") == service_of(move.destination):
                    return Result(move, Outcome.MOVED)
                return self._unfinished(
                    move, "The move failed. The log of cinder-scheduler or cinder-volume says why."
                )
        seconds = self._timeout or (
            BASE_SECONDS
            + move.copy_bytes / _COPIED_BYTES_PER_SECOND
            + move.size_bytes / _PROVISIONED_BYTES_PER_SECOND
        )
        if time.monotonic() - self._flights[move].started_at > seconds:
            return self._unfinished(move, f"The move did not end in {seconds:.0f} s{cause}.")
        return None

    def _unfinished(self, move: Move, cause: str) -> Result:
        images = self._flights[move].clearance
        return Result(
            move,
            Outcome.FAILED,
            f"{cause} The volume may stay locked. Its data is in {images.source_image} or "
            f"{images.destination_image}: remove neither before you read Recovery in "
            "docs/rebalance.md.",
        )
