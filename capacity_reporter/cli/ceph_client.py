"""Counting Ceph once. The commands take a survey instead, through `_source`."""

import argparse
from collections.abc import Collection

from capacity_reporter.cli._source import access_of, print_faults, progress_bar
from capacity_reporter.watch.snapshot import Snapshot
from capacity_reporter.watch.watcher import Watcher


def watcher_for(arguments: argparse.Namespace, named_pools: Collection[str] = ()) -> Watcher:
    """Kept for programs that call it."""
    return access_of(arguments).watcher(named_pools)


def count(watcher: Watcher, with_images: bool = False) -> Snapshot:
    """Walk every pool, and print what could not be read. Kept for programs that call it."""
    with progress_bar(watcher) as on_progress:
        watcher.walk_once(on_progress)
    snapshot = watcher.snapshot(with_images)
    print_faults(snapshot)
    return snapshot


def failure_status(snapshot: Snapshot) -> int:
    """The exit status of a command that could not count all that it needed."""
    return max((fault.error.exit_status for fault in snapshot.faults), default=1)
