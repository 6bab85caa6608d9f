"""`rebalance --apply`: the question, the progress and the result, all on standard error."""

import argparse
import contextlib
import os
import signal
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from capacity_reporter.cli import output
from capacity_reporter.cli.rebalance_flags import DEFAULT_PARALLEL
from capacity_reporter.cli.rebalance_progress import Progress
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.moving.mover import Ending, Mover, Result
from capacity_reporter.moving.run import Run
from capacity_reporter.text import counted, human_bytes, some_of
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Move, Plan


def check_earlier_moves(run: Run) -> bool:
    """Say whether all is well with them."""
    for volume_id, fault in (faults := run.earlier_faults()):
        output.complain(f"an earlier move has left volume {volume_id} unfinished. {fault}")
    return not faults


def make_moves(arguments: argparse.Namespace, plan: Plan, run: Run, limits: Limits | None) -> int:
    """Return the exit status. A saved plan has no `limits`."""
    sys.stdout.flush()
    moved = list[Move]()
    if moves := [move for move in plan.moves if move.command is None]:
        if not arguments.yes and not _agrees(moves):
            say("Nothing was moved.")
            return 1
        progress = Progress(moves)
        mover = run.mover(plan, arguments.parallel or DEFAULT_PARALLEL, progress.copying)
        results = _make(moves, mover, progress)
        if any(result.outcome is Ending.FAILED for result in results):
            return 1
        if mover.is_stopping:
            return 128 + signal.SIGINT
        moved = [result.move for result in results if result.outcome is Ending.MOVED]
    if plan.target_use and not plan.drained:
        return _go_on(arguments, run, plan.target_use, limits and limits.after(moved), moved)
    if left := run.count_undrained(plan):
        output.complain(
            f"the drain left {counted(left, 'volume')} on {some_of(plan.drained)}; run it with "
            "--left, and without --apply, to see why"
        )
    return int(bool(left))


def _go_on(
    arguments: argparse.Namespace,
    run: Run,
    target: float,
    limits: Limits | None,
    moved: Sequence[Move],
) -> int:
    """An object map overstates what a move frees, so only Ceph can say that the target is met."""
    if not (above := run.disks_above(target, has_moved=bool(moved))):
        say(f"Ceph shows no OSD above {target:.0%}.")
        return 0
    if moved and limits:
        run.read()
        plan = run.plan(limits)
        if any(move.command is None for move in plan.moves):
            say(f"Ceph shows that {' and '.join(above)}, so more must move:")
            for move in plan.moves:
                say(f"  {move.title}, to {move.destination}")
            return make_moves(arguments, plan, run, limits)
    output.complain(
        f"{' and '.join(above)}, above the target of {target:.0%}; run it without --apply to see "
        "what stands in the way"
    )
    return 1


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


def _make(moves: Sequence[Move], mover: Mover, progress: Progress) -> list[Result]:
    results = []
    try:
        with progress.shown(), _stopping_at_ctrl_c(mover):
            for result in mover.run(moves):
                results.append(result)
                _tell(result)
                progress.ended(result.move)
    finally:
        outcomes = Counter(result.outcome for result in results)
        not_started = len(moves) - outcomes.total() - len(mover.in_flight)
        say(
            f"{outcomes[Ending.MOVED]:,} moved, {outcomes[Ending.SKIPPED]:,} skipped, "
            f"{outcomes[Ending.FAILED]:,} failed, {not_started:,} not started."
        )
        if ids := ", ".join(move.volume_id for move in mover.in_flight):
            say(f"Cinder is still moving {ids}. Run the command again: it checks how that ends.")
        for move in mover.in_flight:
            for sentence in mover.on_clones(move):
                output.complain(f"look at volume {move.volume_id}. {sentence}")
    return results


def _tell(result: Result) -> None:
    move = result.move
    if result.outcome is Ending.MOVED:
        say(f"Moved {move.volume_id} to {result.backend}. {result.explanation}".rstrip())
    elif result.outcome is Ending.SKIPPED:
        say(f"Skipped {move.volume_id}. {result.explanation}")
    else:
        output.complain(f"stopped at volume {move.volume_id}. {result.explanation}")


def say(line: str) -> None:
    output.print_line(line, sys.stderr)
