"""Working out losses for a command: with `crushtool` if there is one, and with a progress bar."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.losses.worst import Progress


@contextlib.contextmanager
def studier() -> Iterator[Callable[[Survey], Studies]]:
    with crushtool() as tool, _progress_bar() as progress:
        yield lambda survey: Studies(survey, tool, progress)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda _done: None
        return
    from rich import console, progress

    columns = ("Trying losses", progress.BarColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        # It never ends, which would stop its clock while the command still has work to do.
        yield lambda done: bar.update(task, total=1.05, completed=done)
