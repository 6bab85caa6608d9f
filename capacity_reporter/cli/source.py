"""From a command's flags to its survey."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Collection, Iterator, Set
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_reporter.cli import output
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.memory import Memory
from capacity_reporter.reading.surveyor import Choice, Surveyor
from capacity_reporter.survey.gaps import failed_reads
from capacity_reporter.survey.value import IDLE_DAYS, Part, Survey, utc_now
from capacity_reporter.text import age_text
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.views.forecast.history import Reading


def access_of(arguments: argparse.Namespace) -> Access:
    return Access(
        tuple(arguments.config),
        arguments.ceph_conf,
        arguments.id,
        arguments.keyring,
        arguments.timeout,
        arguments.os_cloud,
    )


def failure_status(survey: Survey) -> int:
    """The exit status of a command that could not count all that it needed."""
    return max((fault.error.exit_status for fault in survey.faults), default=1)


class Source:
    """The captures of `--from`, or else the cloud. It prints what could not be read."""

    def __init__(
        self,
        arguments: argparse.Namespace,
        access: Access | None = None,
        idle_days: int = IDLE_DAYS,
        memory: Memory | None = None,
    ) -> None:
        self._capture, self._form = arguments.capture, arguments.format
        self.access = access or access_of(arguments)
        if self._capture is not None and self.access != Access():
            raise ConfigurationError(
                "--from reads nothing but its file; remove --config-file, and the flags that find "
                "Ceph or OpenStack"
            )
        self.surveyor = Surveyor(self.access, _progress_bar, idle_days, memory)

    def survey(
        self,
        parts: Set[Part],
        named_pools: Collection[str] = (),
        described: Choice | None = None,
        keeps_going: bool = False,
    ) -> Survey:
        """As `Surveyor.read`."""
        if self._capture is None:
            survey = self.surveyor.read(parts, named_pools, described, keeps_going)
        else:
            # Importing these would slow a plain `scan` down.
            from capacity_reporter.survey import shelf

            _print_age(survey := shelf.newest(self._capture, parts), 1)
        self.print_gaps(survey, parts)
        return survey

    def history(self, parts: Set[Part], without_login: Set[Part]) -> "tuple[Survey, list[Reading]]":
        """The latest survey, and a reading of each."""
        from capacity_reporter.survey.shelf import Shelf
        from capacity_reporter.views.forecast.history import histories, readings_of

        if self._capture is None:
            # If OpenStack fails, what Ceph said is still worth having.
            survey = self.survey(
                parts if self.access.has_login else without_login, keeps_going=True
            )
            return survey, readings_of(survey, is_present=True)
        shelf = Shelf(self._capture, parts)
        by_file = [readings_of(*found) for found in shelf]
        if not (readings := [reading for own in by_file for reading in own]):
            raise shelf.nothing_usable()
        latest = next(iter(histories(readings, utc_now()).values())).latest.open()
        if shelf.skipped:
            latest = replace(latest, skipped_files=tuple(shelf.skipped))
        _print_age(latest, len(by_file))
        self.print_gaps(latest, parts)
        return latest, readings

    def print_gaps(self, survey: Survey, parts: Set[Part]) -> None:
        """On standard error, unless a table is about to say the same on that terminal."""
        is_terminal = sys.stdout.isatty() and sys.stderr.isatty()
        if not (survey.reports and self._form == "table" and is_terminal):
            for line in failed_reads(survey, parts):
                output.complain(line)


def _print_age(survey: Survey, capture_count: int) -> None:
    age = age_text(max(0, round(time.time() - survey.taken_at.timestamp())))
    which = "a capture" if capture_count == 1 else f"{capture_count:,} captures, the last"
    output.print_line(
        f"From {which} of {survey.taken_at:%Y-%m-%d %H:%M %Z}, which is {age} old.", sys.stderr
    )


@contextlib.contextmanager
def _progress_bar(watcher: Watcher) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "pools, {task.fields[images]} images",
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, images=0)

        def update() -> None:
            walks = watcher.census().walks.values()
            bar.update(
                task,
                total=len(walks) or None,
                completed=sum(walk.is_counted for walk in walks),
                images=sum(walk.images_seen for walk in walks),
            )

        yield update
