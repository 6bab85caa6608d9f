"""`rebalance --apply`: the question, the progress and the result, all on standard error."""

import argparse
import contextlib
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from capacity_reporter.cli import output, rebalance_facts
from capacity_reporter.cli.rebalance_flags import DEFAULT_PARALLEL
from capacity_reporter.cli.rebalance_output import counted
from capacity_reporter.cloud.mover import BASE_SECONDS, POLL_SECONDS, Mover, Outcome, Result
from capacity_reporter.cloud.records import Volume
from capacity_reporter.driver import OpenedImage
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning.rebalance.backends import service_of
from capacity_reporter.planning.rebalance.facts import Facts
from capacity_reporter.planning.rebalance.plan import Move, Plan
from capacity_reporter.planning.rebalance.recheck import Clearance, Rechecker
from capacity_reporter.planning.rebalance.search import CHARGE_FOR_A_MOVE
from capacity_reporter.text import human_bytes, some_of
from capacity_reporter.watch.details import with_any_key
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def wait_for_earlier_moves(
    arguments: argparse.Namespace, cinder: "Cinder", volumes: Sequence[Volume]
) -> bool:
    """Say whether there were any. A volume on its way has two images, which would both count."""
    seconds, now = arguments.move_timeout or BASE_SECONDS, datetime.now(timezone.utc)
    # One that has been locked for longer may never finish, and must not hold up every run.
    moving = [
        volume.id
        for volume in volumes
        if volume.is_migrating and volume.status == "maintenance"
        if (now - (volume.updated_at or now)).total_seconds() < seconds
    ]
    if moving:
        _say(f"Waiting up to {seconds} s for moves that are under way: {some_of(moving)}.")
    deadline = time.monotonic() + seconds
    for volume_id in moving:
        while time.monotonic() < deadline and (v := cinder.volume(volume_id)) and v.is_migrating:
            time.sleep(POLL_SECONDS)
    return bool(moving)


def apply(
    arguments: argparse.Namespace, plan: Plan, facts: Facts, watcher: Watcher, cinder: "Cinder"
) -> bool:
    """Say whether it did what was asked."""
    sys.stdout.flush()
    moves = [move for move in plan.moves if move.command is None]
    if moves:
        if not arguments.yes and not _agrees(moves):
            _say("Nothing was moved.")
            return False
        clear = _checker(plan, facts, watcher, cinder)
        mover = Mover(cinder, clear, arguments.parallel or DEFAULT_PARALLEL, arguments.move_timeout)
        if not _make(moves, mover):
            return False
    return not plan.drained or _is_empty(plan.drained, cinder)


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


def _checker(
    plan: Plan, facts: Facts, watcher: Watcher, cinder: "Cinder"
) -> Callable[[Move], Clearance]:
    def open_image(fsid: str, pool: str, name: str) -> OpenedImage | None:
        return with_any_key(watcher.sessions(fsid), lambda session: session.open_image(pool, name))

    def clear(move: Move) -> Clearance:
        fresh = rebalance_facts.refreshed(facts, move.volume_id, watcher, cinder)
        return rechecker.clear(move, fresh)

    rechecker = Rechecker(plan, open_image)
    return clear


def _make(moves: Sequence[Move], mover: Mover) -> bool:
    outcomes: Counter[Outcome] = Counter()
    try:
        with _progress_bar(moves) as advance:
            for result in mover.run(moves):
                outcomes[result.outcome] += 1
                _tell(result)
                advance(result.move)
    finally:
        not_started = len(moves) - outcomes.total() - len(mover.in_flight)
        _say(
            f"{outcomes[Outcome.MOVED]:,} moved, {outcomes[Outcome.SKIPPED]:,} skipped, "
            f"{outcomes[Outcome.FAILED]:,} failed, {not_started:,} not started."
        )
        if ids := ", ".join(move.volume_id for move in mover.in_flight):
            _say(f"Cinder is still moving {ids}. Run the command again to go on.")
    return not outcomes[Outcome.FAILED]


def _tell(result: Result) -> None:
    move = result.move
    if result.outcome is Outcome.MOVED:
        _say(f"Moved {move.volume_id} to {move.destination}.")
    elif result.outcome is Outcome.SKIPPED:
        _say(f"Skipped {move.volume_id}. {result.explanation}")
    else:
        output.complain(f"stopped at volume {move.volume_id}. {result.explanation}")


def _is_empty(drained: Sequence[str], cinder: "Cinder") -> bool:
    left = [volume.id for volume in cinder.volumes() if service_of(volume.backend or "") in drained]
    if left:
        output.complain(
            f"the drain left {counted(len(left), 'volume')} on {some_of(drained)}; run it "
            "without --apply to see why"
        )
    return not left


def _say(line: str) -> None:
    output.print_line(line, sys.stderr)


@contextlib.contextmanager
def _progress_bar(moves: Sequence[Move]) -> Iterator[Callable[[Move], None]]:
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        f"{{task.fields[ended]:,}} of {counted(len(moves), 'move')}",
        progress.TimeElapsedColumn(),
    )
    terminal = console.Console(stderr=True, soft_wrap=True)
    bar = progress.Progress(*columns, console=terminal, transient=True)
    total = sum(move.copy_bytes + CHARGE_FOR_A_MOVE for move in moves)
    task = bar.add_task("", total=total, ended=0)

    def advance(move: Move) -> None:
        ended = bar.tasks[0].fields["ended"] + 1
        bar.update(task, advance=move.copy_bytes + CHARGE_FOR_A_MOVE, ended=ended)

    with bar if sys.stderr.isatty() else contextlib.nullcontext():
        yield advance
