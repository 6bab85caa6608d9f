"""From a command's flags to its survey."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator

from capacity_reporter.cli import output
from capacity_reporter.survey._access import Access
from capacity_reporter.survey._reading import Surveyor
from capacity_reporter.watch.snapshot import Snapshot
from capacity_reporter.watch.watcher import Watcher


def access_of(arguments: argparse.Namespace) -> Access:
    """A command need not have every flag."""
    names = ("ceph_conf", "id", "keyring", "timeout", "os_cloud")
    given = vars(arguments)
    return Access(given.get("config") or (), *map(given.get, names))


def surveyor_for(arguments: argparse.Namespace) -> Surveyor:
    return Surveyor(access_of(arguments), progress_bar)


def print_faults(snapshot: Snapshot) -> None:
    for _, line in snapshot.fault_lines():
        output.complain(line)


@contextlib.contextmanager
def progress_bar(watcher: Watcher) -> Iterator[Callable[[], None]]:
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
            walks = watcher.snapshot().walks.values()
            bar.update(
                task,
                total=len(walks) or None,
                completed=sum(walk.is_counted for walk in walks),
                images=sum(walk.images_seen for walk in walks),
            )

        yield update
