"""Rows as a table, JSON or CSV. Every name passes through here, and stays text."""

import csv
import dataclasses
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import msgspec

from capacity_reporter.text import on_one_line, one_safe_line, percent_text, printable

# Wide enough that no row is ever folded in a pipe, where `grep` needs it whole.
_PIPE_WIDTH = 10_000
_LEGEND_WIDTH = 79
_PROBLEMS_ABOVE_A_TABLE = 10
_BEFORE_A_UNIT = re.compile(r"(?<=\d) (?=(?:[KMGTP]iB|B|s|min|h|days?)\b)")
# Stands for that space while a line is folded. `printable` lets no such character through.
_GLUE = "\ue000"
_shows_legends = True


def show_legends(wanted: bool) -> None:
    """For every table that the command prints."""
    global _shows_legends
    _shows_legends = wanted


def width() -> int:
    """The columns that a table may take."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH


def _glued(text: str) -> str:
    return _BEFORE_A_UNIT.sub(_GLUE, printable(text))


def _folded(text: str, columns: int, indent: int) -> str:
    lines = textwrap.fill(
        _glued(text),
        max(columns, 2 * indent),
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return lines.replace(_GLUE, " ")


def print_line(text: str, file: TextIO | None = None) -> None:
    """Folded between words on a terminal, which would cut a number in two. Whole in a pipe."""
    file = file or sys.stdout
    indent = len(text) - len(text.lstrip(" ")) + 2
    columns = shutil.get_terminal_size().columns
    shown = _folded(text, columns, indent) if file.isatty() else printable(text)
    print(shown, file=file, flush=True)


def print_command(command: str, indent: int) -> None:
    """Never folded, so that it can be pasted."""
    print(" " * indent + on_one_line(command))


def print_beside(label: str, text: str, indent: int) -> None:
    """A label in the margin, and its text beside it."""
    print(_folded(label.ljust(indent) + text, width(), indent))


def complain(message: object) -> None:
    print_line(f"capacity-reporter: {one_safe_line(message)}", sys.stderr)


def quota_use_text(used: int | None, quota: int | None) -> str:
    return "no quota" if not quota else percent_text(used and used / quota)


def columns_of(row_type: type) -> list[str]:
    return [field.name for field in dataclasses.fields(row_type)]


def as_dicts(rows: Sequence[object], columns: Sequence[str] | None = None) -> list[dict[str, Any]]:
    """With only these columns, in their order."""
    whole: list[dict[str, Any]] = list(msgspec.to_builtins(rows))
    return whole if columns is None else [{key: row[key] for key in columns} for row in whole]


def print_data(
    form: str,
    document: object,
    rows: Sequence[object],
    columns: Sequence[str],
    problems: Sequence[str],
) -> None:
    """The whole document as JSON, or just its rows as CSV."""
    if form == "json":
        gaps = {"complete": not problems, "problems": problems}
        print(_indented(msgspec.to_builtins(document) | gaps))
        return
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_csv_cell(row[column]) for column in columns] for row in as_dicts(rows))


def _indented(document: object) -> str:
    """Python indents five times as slowly, but msgspec refuses half of a surrogate pair."""
    text = json.dumps(document, allow_nan=False)
    return json.dumps(document, indent=2) if "\\ud" in text else msgspec.json.format(text, indent=2)


def _csv_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        value = [f"{key}: {item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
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
        table.add_row(*(Text(_glued(cell)) if isinstance(cell, str) else cell for cell in row))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip().replace(_GLUE, " "))


def print_warnings(warnings: Iterable[str]) -> None:
    """Before a table, where they are seen first."""
    if lines := list(warnings):
        for line in lines:
            print_line(f"WARNING: {line}")
        print()


def print_problems(problems: Sequence[str]) -> None:
    """What a table lacks, above its rows. It is what JSON has as `problems`."""
    lines = [one_safe_line(problem) for problem in problems[:_PROBLEMS_ABOVE_A_TABLE]]
    if (more := len(problems) - len(lines)) > 0:
        lines.append(f"and {more:,} more; -f json lists them all")
    for line in lines:
        print_line(f"INCOMPLETE: {line}")
    print(end="\n" * bool(lines))


def print_notes(notes: Iterable[str]) -> None:
    if lines := list(dict.fromkeys(notes)):
        print()
        for line in lines:
            print_line(line)


def print_legend(meanings: Mapping[str, str]) -> None:
    """What each column of the table above means."""
    if not _shows_legends:
        return
    indent = max(map(len, meanings)) + 2
    print()
    for column, meaning in meanings.items():
        print(_folded(column.ljust(indent) + meaning, min(width(), _LEGEND_WIDTH), indent))
