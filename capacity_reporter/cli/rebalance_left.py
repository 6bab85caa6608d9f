"""`rebalance --left`: the volumes that stay, by project, in a form to send to their owners."""

import itertools
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

from capacity_reporter.cli import output
from capacity_reporter.cli.rebalance_output import counted
from capacity_reporter.views.rebalance.plan import Plan

_COLUMNS = (
    "project",
    "project_id",
    "volume_name",
    "volume_id",
    "size_bytes",
    "source",
    "reason",
    "explanation",
    "next_step",
)


def print_left(plan: Plan, project_names: Mapping[str, str], form: str) -> None:
    rows: list[dict[str, Any]] = [
        {column: getattr(each, column, None) for column in _COLUMNS}
        | {
            "project": project_names.get(each.project_id, each.project_id),
            "explanation": f"{each.explanation} {each.detail}".rstrip(),
        }
        for each in plan.skipped
    ]
    rows.sort(key=itemgetter("project", "project_id", "volume_name", "volume_id"))
    if form != "table":
        output.print_data(form, {"left": rows}, rows, _COLUMNS, plan.problems)
        return
    output.print_problems(plan.problems)
    for (project, _), group in itertools.groupby(rows, itemgetter("project", "project_id")):
        own = list(group)
        output.print_line(f"Project {project}: {counted(len(own), 'volume')}")
        cells = (
            (
                f"{row['volume_name']} {row['volume_id']}".lstrip(),
                output.size_text(row["size_bytes"]),
                row["explanation"],
                row["next_step"],
            )
            for row in own
        )
        output.print_table(("Volume", "Size", "Why it stays", "Next step"), cells, right=(1,))
        print()
    output.print_line(
        f"The plan moves {counted(len(plan.moves), 'volume')}, and {len(rows):,} cannot move. A "
        "volume may need a second step after its first, so run this again."
    )
