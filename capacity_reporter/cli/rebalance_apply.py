"""`rebalance --apply`: the question, the progress and the result, all on standard error."""

import argparse
import contextlib
import os
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import TYPE_CHECKING

from capacity_reporter.cli import output, source
from capacity_reporter.cli.rebalance_flags import DEFAULT_PARALLEL
from capacity_reporter.cli.rebalance_output import counted
from capacity_reporter.cli.rebalance_progress import Progress
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.cinder import service_of
from capacity_reporter.moving.earlier_moves import EarlierMoves
from capacity_reporter.moving.guard import Guard
from capacity_reporter.moving.mover import BASE_SECONDS, POLL_SECONDS, Mover, Outcome, Result
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.text import human_bytes, some_of
from capacity_reporter.views.rebalance.plan import Move, Plan

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def survey_before_moves(
    arguments: argparse.Namespace, surveyor: Surveyor, parts: Set[Part]
) -> Survey:
    if not (surveyor.access.config or surveyor.access.host_configs):
        raise ConfigurationError(
            "--apply must know how the backends are set up, and /etc/cinder has no cinder.conf "
            "with an RBD backend that this user may read; give --config-file, or --host-config "
            "HOST=PATH"
        )
    _wait_for_earlier_moves(arguments, surveyor.cinder)
    source.print_gaps(survey := surveyor.read(parts), parts, arguments.format)
    surveyor.test_itself(survey)
    return survey


def check_earlier_moves(surveyor: Surveyor, survey: Survey) -> bool:
    """Say whether all is well with them."""
    faults = list(EarlierMoves(surveyor, survey).faults())
    for volume_id, fault in faults:
        output.complain(f"an earlier move has left volume {volume_id} unfinished. {fault}")
    return not faults


def _wait_for_earlier_moves(arguments: argparse.Namespace, cinder: "Cinder") -> None:
    """A volume on its way has two images, which would both count."""
    volumes = [*cinder.migrating_volumes(), *cinder.volumes_with_status(["retyping"])]
    seconds, now = arguments.move_timeout or BASE_SECONDS, cinder.now
    # One that has been under way for longer may never finish, and must not hold up every run.
    moving = sorted(
        {
            volume.id
            for volume in volumes
            if volume.is_moving and not volume.migration_target_of
            if (now - (volume.updated_at or now)).total_seconds() < seconds
        }
    )
    if moving:
        _say(f"Waiting up to {seconds} s for moves that are under way: {some_of(moving)}.")
    deadline = time.monotonic() + seconds
    for volume_id in moving:
        while time.monotonic() < deadline and (v := cinder.volume(volume_id)) and v.is_moving:
            time.sleep(POLL_SECONDS)


def make_moves(
    arguments: argparse.Namespace, plan: Plan, surveyor: Surveyor, survey: Survey
) -> int:
    """Return the exit status."""
    sys.stdout.flush()
    if moves := [move for move in plan.moves if move.command is None]:
        if not arguments.yes and not _agrees(moves):
            _say("Nothing was moved.")
            return 1
        guard, parallel = Guard(plan, surveyor, survey), arguments.parallel or DEFAULT_PARALLEL
        progress, timeout = Progress(moves), arguments.move_timeout
        mover = Mover(surveyor.cinder, guard, parallel, timeout, _tell_wait, progress.copying)
        if not _make(moves, mover, progress):
            return 1
        if mover.is_stopping:
            return 128 + signal.SIGINT
    return int(bool(plan.drained) and not _is_empty(plan.drained, surveyor.cinder))


@contextlib.contextmanager
def _stopping_at_ctrl_c(mover: Mover) -> Iterator[None]:
    """The first lets the moves in flight be followed to their end. The second quits."""
    usual = signal.getsignal(signal.SIGINT)

    def stop(_number: int, _frame: object) -> None:
        signal.signal(signal.SIGINT, usual)
        mover.is_stopping = True
        # Not through `sys.stderr`, which the signal may have caught in the middle of a write.
        os.write(2, b"\nNo more moves start. Those under way are followed; Ctrl-C again quits.\n")

    if usual is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


def _agrees(moves: Sequence[Move]) -> bool:
    size = human_bytes(sum(move.copy_bytes for move in moves))
    question = f"\nMove {counted(len(moves), 'volume')} and copy up to {size}? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
        raise ConfigurationError(
            "there was no answer, so nothing was moved; in a script, add --yes"
        )
    return answer.strip().lower() in ("y", "yes")


def _make(moves: Sequence[Move], mover: Mover, progress: Progress) -> bool:
    outcomes: Counter[Outcome] = Counter()
    try:
        with progress.shown(), _stopping_at_ctrl_c(mover):
            for result in mover.run(moves):
                outcomes[result.outcome] += 1
                _tell(result)
                progress.ended(result.move)
    finally:
        not_started = len(moves) - outcomes.total() - len(mover.in_flight)
        _say(
            f"{outcomes[Outcome.MOVED]:,} moved, {outcomes[Outcome.SKIPPED]:,} skipped, "
            f"{outcomes[Outcome.FAILED]:,} failed, {not_started:,} not started."
        )
        if ids := ", ".join(move.volume_id for move in mover.in_flight):
            _say(f"Cinder is still moving {ids}. Run the command again: it checks how that ends.")
        for move in mover.in_flight:
            for sentence in mover.on_clones(move):
                output.complain(f"look at volume {move.volume_id}. {sentence}")
    return not outcomes[Outcome.FAILED]


def _tell(result: Result) -> None:
    move = result.move
    if result.outcome is Outcome.MOVED:
        _say(f"Moved {move.volume_id} to {result.backend}. {result.explanation}".rstrip())
    elif result.outcome is Outcome.SKIPPED:
        _say(f"Skipped {move.volume_id}. {result.explanation}")
    else:
        output.complain(f"stopped at volume {move.volume_id}. {result.explanation}")


def _tell_wait(move: Move, why: str) -> None:
    _say(f"Waiting to move {move.volume_id}. {why}")


def _is_empty(drained: Sequence[str], cinder: "Cinder") -> bool:
    left = [volume.id for volume in cinder.volumes() if service_of(volume.backend or "") in drained]
    if left:
        output.complain(
            f"the drain left {counted(len(left), 'volume')} on {some_of(drained)}; run it "
            "with --left, and without --apply, to see why"
        )
    return not left


def _say(line: str) -> None:
    output.print_line(line, sys.stderr)
