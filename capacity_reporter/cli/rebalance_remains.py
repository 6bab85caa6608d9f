"""The table of the images that a drain leaves in its pools."""

from collections.abc import Sequence

from capacity_reporter.cli import output
from capacity_reporter.text import size_text
from capacity_reporter.views.rebalance.remains import RemainingImage

_IMAGES_IN_A_TABLE = 100


def print_remains(rows: Sequence[RemainingImage]) -> None:
    if not rows:
        return
    sizes = [row.written_bytes for row in rows]
    written = "at least " * (None in sizes) + size_text(sum(filter(None, sizes)))
    output.print_notes(
        [f"RBD images that would still be in the pool: {len(rows):,}, with {written} written."]
    )
    cells = (
        (
            size_text(row.written_bytes),
            row.kind if row.volume_id or row.kind != "volume" else "leftover",
            "/".join(filter(None, (row.pool, row.namespace, row.name))),
        )
        for row in rows[:_IMAGES_IN_A_TABLE]
    )
    output.print_table(("Written", "Kind", "Image"), cells, right=(0,))
    if (more := len(rows) - _IMAGES_IN_A_TABLE) > 0:
        output.print_line(f"And {more:,} more. -f json lists them all.")
    if not all(row.volume_id for row in rows):
        output.print_line("`reclaim --pool` says which of those that are no volume can be freed.")
