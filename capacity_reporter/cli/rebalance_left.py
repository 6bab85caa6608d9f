"""`rebalance --left`: the volumes that stay, by project, in a form to send to their owners."""

import itertools
from collections.abc import Sequence
from operator import attrgetter

from capacity_reporter.cli import output
from capacity_reporter.text import counted, named, on_one_line, size_text
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.rebalance.remains import RemainingVolume


def print_left(plan: Plan, rows: Sequence[RemainingVolume], form: str) -> None:
    if form != "table":
        flat = [
            row | {"commands": " && ".join(map(on_one_line, row["commands"]))}
            for row in output.as_dicts(rows if form == "csv" else ())
        ]
        columns = output.columns_of(RemainingVolume)
        output.print_data(form, {"left": rows}, flat, columns, plan.problems)
        return
    output.print_problems(plan.problems)
    for (name, id_), group in itertools.groupby(rows, attrgetter("project", "project_id")):
        own = list(group)
        output.print_line(f"Project {named(id_, name)}: {counted(len(own), 'volume')}")
        for row in own:
            output.print_line(
                f"  {named(row.volume_id, row.volume_name)}, {size_text(row.size_bytes)}"
            )
            output.print_line(f"    {row.explanation}")
            output.print_line(f"    Next step: {row.next_step}")
            for command in row.commands:
                output.print_command(command, 6)
        print()
    output.print_line(
        f"The plan moves {counted(len(plan.moves), 'volume')}, and {len(rows):,} cannot move. A "
        "volume may need a second step after its first, so run this again."
    )
