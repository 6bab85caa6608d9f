"""`rebalance --apply`: the question, the progress and the result, all on standard error."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_reporter.cli import output
from capacity_reporter.cli._rebalance_progress import Progress
from capacity_reporter.cli._source import access_of
from capacity_reporter.cli.rebalance_flags import DEFAULT_PARALLEL
from capacity_reporter.cli.rebalance_output import counted
from capacity_reporter.cloud.mover import BASE_SECONDS, POLL_SECONDS, Mover, Outcome, Result
from capacity_reporter.cloud.records import Volume
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning.rebalance.backends import service_of
from capacity_reporter.planning.rebalance.facts import Facts
from capacity_reporter.planning.rebalance.plan import Move, Plan
from capacity_reporter.survey._access import configuration_of
from capacity_reporter.survey._backends import read_backends
from capacity_reporter.survey._guard import Guard
from capacity_reporter.survey._reading import Surveyor
from capacity_reporter.survey._turn import turn
from capacity_reporter.survey._value import Survey
from capacity_reporter.text import human_bytes, some_of
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def wait_for_earlier_moves(
    arguments: argparse.Namespace, cinder: "Cinder", volumes: Sequence[Volume]
) -> bool:
    """Say whether there were any. A volume on its way has two images, which would both count."""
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
    return bool(moving)


def make_moves(
    arguments: argparse.Namespace, plan: Plan, surveyor: Surveyor, survey: Survey
) -> bool:
    """Say whether it did what was asked."""
    sys.stdout.flush()
    moves = [move for move in plan.moves if move.command is None]
    if moves:
        if not arguments.yes and not _agrees(moves):
            _say("Nothing was moved.")
            return False
        guard, parallel = Guard(plan, surveyor, survey), arguments.parallel or DEFAULT_PARALLEL
        progress, timeout = Progress(moves), arguments.move_timeout
        hooks = guard, turn, _tell_wait, progress.copying
        if not _make(
            moves, Mover(surveyor.cinder, guard.clear, parallel, timeout, *hooks), progress
        ):
            return False
    return not plan.drained or _is_empty(plan.drained, surveyor.cinder)


def apply(
    arguments: argparse.Namespace, plan: Plan, facts: Facts, watcher: Watcher, cinder: "Cinder"
) -> bool:
    """As `make_moves`. Kept for programs that call it."""
    surveyor = Surveyor(access_of(arguments), watcher=watcher, cinder=cinder)
    survey = surveyor.count(configuration_of(watcher, surveyor.access.name_template()))
    backends = read_backends(survey, facts.catalog, watcher, cinder)
    survey = replace(survey, volumes=tuple(facts.volumes), backends=backends)
    return make_moves(arguments, plan, surveyor, survey)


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
        with progress.shown():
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
            _say(f"Cinder is still moving {ids}. Run the command again to go on.")
        for move in mover.in_flight:
            for sentence in mover.suspect_clones(move):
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
