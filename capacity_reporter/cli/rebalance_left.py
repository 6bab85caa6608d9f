"""`rebalance --left`: the volumes that stay, by project, in a form to send to their owners."""

import itertools
from collections.abc import Sequence
from operator import attrgetter

from capacity_reporter.cli import output
from capacity_reporter.text import counted, size_text
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.rebalance.remains import RemainingVolume


def print_left(plan: Plan, rows: Sequence[RemainingVolume], form: str) -> None:
    if form != "table":
        output.print_data(
            form, {"left": rows}, rows, output.columns_of(RemainingVolume), plan.problems
        )
        return
    output.print_problems(plan.problems)
    for (project, _), group in itertools.groupby(rows, attrgetter("project", "project_id")):
        own = list(group)
        output.print_line(f"Project {project}: {counted(len(own), 'volume')}")
        cells = (
            (
                f"{row.volume_name} {row.volume_id}".lstrip(),
                size_text(row.size_bytes),
                row.explanation,
                row.next_step,
            )
            for row in own
        )
        output.print_table(("Volume", "Size", "Why it stays", "Next step"), cells, right=(1,))
        print()
    output.print_line(
        f"The plan moves {counted(len(plan.moves), 'volume')}, and {len(rows):,} cannot move. A "
        "volume may need a second step after its first, so run this again."
    )
