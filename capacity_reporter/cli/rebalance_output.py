"""A plan as tables, JSON or CSV."""

import itertools
from collections.abc import Iterator, Sequence

from capacity_reporter.cli import output
from capacity_reporter.cli.rebalance_remains import print_remains
from capacity_reporter.text import (
    age_text,
    counted,
    named,
    percent_text,
    printable,
    size_text,
    some_of,
    times_text,
)
from capacity_reporter.views.rebalance.plan import Figures, Move, Plan, Skipped, encode
from capacity_reporter.views.rebalance.remains import RemainingImage

_MOVES_IN_A_TABLE = 1000
_POOL_LEGEND = {
    "Provisioned": "The total size of the images whose data goes to the pool.",
    "Ratio": "Provisioned / capacity. At 1.00x the pool would be just full if every image were "
    "written to its end.",
    "Fullest OSD": "How full the pool's fullest OSD is with written data.",
    "After": "The same, once every move is made.",
}


def print_plan(
    plan: Plan, form: str, is_applied: bool, remains: Sequence[RemainingImage] | None
) -> None:
    """`remains` are the images that a drain leaves in its pools."""
    if form != "table":
        document = encode(plan) | ({} if remains is None else {"left_in_pools": remains})
        output.print_data(form, document, plan.moves, output.columns_of(Move), plan.problems)
        return
    output.print_problems(plan.problems)
    _print_moves(plan.moves)
    _print_pools(plan)
    _print_skipped(plan.skipped)
    _print_closed(plan)
    if remains is not None:
        print_remains(remains)
    output.print_legend(_POOL_LEGEND)
    if commands := [move.command for move in plan.moves if move.command]:
        output.print_notes(["--apply does not make these moves. The ratios above include them."])
        # Never folded, so that they can be pasted.
        print(*map(printable, commands), sep="\n")
    output.print_notes(_summary(plan, is_applied))


def _print_moves(moves: Sequence[Move]) -> None:
    routes: dict[tuple[str, str, str], list[Move]] = {}
    for move in moves[:_MOVES_IN_A_TABLE]:
        how = ", live" * bool(move.server_id) + ", maybe in full" * (not move.stays_thin)
        if move.new_volume_type:
            how += f", as type {move.new_volume_type}"
        routes.setdefault((move.source, move.destination, "" if move.command else how), []).append(
            move
        )
    for (source, destination, how), along in sorted(routes.items()):
        print(printable(f"From {source} to {destination}{how}:"))
        for move in along:
            size, copied = size_text(move.size_bytes), size_text(move.copy_bytes)
            output.print_line(f"  {move.title}: {size}, up to {copied} to copy")
            server = move.server_id and named(move.server_id, move.server_name)
            on = f", on server {server or move.server_name}" * bool(server or move.server_name)
            output.print_line(f"    Of project {named(move.project_id, move.project_name)}{on}")
        print()
    if len(moves) > _MOVES_IN_A_TABLE:
        print(f"And {len(moves) - _MOVES_IN_A_TABLE:,} more moves. -f csv lists them all.\n")


def _print_pools(plan: Plan) -> None:
    def cells(figures: Figures | None) -> tuple[str, str, str]:
        if figures is None:
            return "-", "-", "-"
        ratio, use = times_text(figures.virtual_usage_ratio), percent_text(figures.fullest_osd_use)
        return size_text(figures.committed_bytes), ratio, use

    rows = (
        (
            pool.name + " *" * bool(pool.problems),
            *itertools.chain(*zip(cells(pool.before), cells(pool.after), strict=True)),
        )
        for pool in plan.pools
    )
    headers = ("Pool", "Provisioned", "After", "Ratio", "After", "Fullest OSD", "After")
    output.print_table(headers, rows, right=range(1, 7))
    if any(pool.problems for pool in plan.pools):
        output.print_notes(["* Its numbers are incomplete, so no volume moves to or from it."])


def _print_skipped(skipped: Sequence[Skipped]) -> None:
    sizes: dict[str, list[int]] = {}
    for each in skipped:
        sizes.setdefault(each.explanation, []).append(each.size_bytes)
    if sizes:
        print()
        largest_first = sorted(sizes.items(), key=lambda item: -sum(item[1]))
        rows = ((f"{len(found):,}", size_text(sum(found)), why) for why, found in largest_first)
        output.print_table(("Volumes", "Size", "Why each cannot move"), rows, right=(0, 1))
        output.print_notes(["--left names each of these volumes, with the next step for it."])


def _print_closed(plan: Plan) -> None:
    names: dict[str, list[str]] = {}
    for backend in plan.closed_backends:
        names.setdefault(backend.explanation, []).append(backend.name)
    if names:
        print()
        rows = ((some_of(alike), why) for why, alike in names.items())
        output.print_table(("Backend", "Why no volume moves there"), rows)


def _summary(plan: Plan, is_applied: bool) -> Iterator[str]:
    if plan.moves:
        size = size_text(sum(move.size_bytes for move in plan.moves))
        yield (
            f"The plan moves {counted(len(plan.moves), 'volume')} of {size} in all, and copies "
            f"up to {size_text(plan.copy_bytes)}."
        )
    elif plan.drained:
        yield f"No volume can be moved off {some_of(plan.drained)}."
    elif not plan.notes:
        yield "The plan has no moves."
    yield from plan.notes
    if slowed := [move for move in plan.moves if move.qos_seconds]:
        slowest = max(slowed, key=lambda move: move.qos_seconds or 0)
        yield (
            f"QoS limits slow {counted(len(slowed), 'move')} down. That of {slowest.title} "
            f"takes at least {age_text(slowest.qos_seconds)}, and locks the volume for as long."
        )
    if plan.target_ratio and not plan.drained:
        above = [
            pool.name
            for pool in plan.pools
            if pool.after and round(pool.after.virtual_usage_ratio or 0, 6) > plan.target_ratio
        ]
        if above:
            yield f"These pools stay above the target of {plan.target_ratio:g}: {some_of(above)}."
    if plan.moves and not is_applied:
        can_apply = any(move.command is None for move in plan.moves)
        yield "Nothing was changed." + " Add --apply to make the moves." * can_apply
