"""How far the moves have come: a bar on a terminal, and otherwise a line now and then."""

import contextlib
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager

from capacity_reporter.cli import output
from capacity_reporter.text import counted, human_bytes
from capacity_reporter.views.rebalance.plan import Move
from capacity_reporter.views.rebalance.search import CHARGE_FOR_A_MOVE

_FIRST_LINE_SECONDS, _SECONDS_BETWEEN_LINES = 5, 60


class Progress:
    def __init__(self, moves: Sequence[Move]) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.BarColumn(),
            f"{{task.fields[ended]:,}} of {counted(len(moves), 'move')}{{task.fields[copied]}}",
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True, soft_wrap=True),
            transient=True,
        )
        total = sum(move.copy_bytes + CHARGE_FOR_A_MOVE for move in moves)
        self._task = self._bar.add_task("", total=total, ended=0, copied="")
        self._ended_count = self._ended_cost = 0
        self._arrived: dict[Move, int] = {}
        self._next_line_at: dict[Move, float] = {}

    def shown(self) -> AbstractContextManager[object]:
        return self._bar if sys.stderr.isatty() else contextlib.nullcontext()

    def copying(self, move: Move, arrived_bytes: int) -> None:
        self._arrived[move], now = arrived_bytes, time.monotonic()
        self._update()
        is_due = now >= self._next_line_at.setdefault(move, now + _FIRST_LINE_SECONDS)
        if is_due and not sys.stderr.isatty():
            self._next_line_at[move] = now + _SECONDS_BETWEEN_LINES
            figures = f"{human_bytes(arrived_bytes)} of about {human_bytes(move.copy_bytes)}"
            output.print_line(f"Copying {move.volume_id}: {figures}.", sys.stderr)

    def ended(self, move: Move) -> None:
        self._arrived.pop(move, None)
        self._ended_count += 1
        self._ended_cost += move.copy_bytes + CHARGE_FOR_A_MOVE
        self._update()

    def _update(self) -> None:
        arrived, expected = sum(self._arrived.values()), sum(m.copy_bytes for m in self._arrived)
        self._bar.update(
            self._task,
            completed=self._ended_cost + min(arrived, expected),
            ended=self._ended_count,
            copied=f", copying {human_bytes(arrived)} of {human_bytes(expected)}" * bool(expected),
        )
