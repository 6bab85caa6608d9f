"""Rows as a table, JSON or CSV. Every name passes through here, and stays text."""

import csv
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from capacity_reporter.text import human_bytes, one_safe_line, printable

Row = Mapping[str, Any]
# Wide enough that no row is ever folded in a pipe, where `grep` needs it whole.
_PIPE_WIDTH = 10_000


def complain(message: object) -> None:
    print(f"capacity-reporter: {one_safe_line(message)}", file=sys.stderr, flush=True)


def size_text(size_bytes: float | None) -> str:
    return "-" if size_bytes is None else human_bytes(size_bytes)


def ratio_text(ratio: float | None, digits: int = 2) -> str:
    return "-" if ratio is None else f"{ratio:.{digits}f}"


def print_data(form: str, document: Row, rows: Sequence[Row], columns: Sequence[str]) -> None:
    """The whole document as JSON, or just its rows as CSV."""
    if form == "json":
        print(json.dumps(document, indent=2, allow_nan=False))
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in rows)


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = [f"{key}: {item}" for key, item in value.items()]
    if isinstance(value, list):
        value = "; ".join(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run it as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[Any]], right: Sequence[int] = ()
) -> None:
    """`right` holds the positions of numbers, which are aligned right and never folded."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for position, header in enumerate(headers):
        if position in right:
            table.add_column(header, justify="right", no_wrap=True)
        else:
            table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def print_notes(notes: Iterable[str]) -> None:
    if lines := list(dict.fromkeys(notes)):
        print("", *map(printable, lines), sep="\n")
