"""Counting Ceph once, for the commands that take `flags.add_ceph_flags`."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from capacity_reporter.cli import output
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import Login, Settings
from capacity_reporter.watch.snapshot import Snapshot
from capacity_reporter.watch.watcher import Watcher


def watcher_for(arguments: argparse.Namespace, named_pools: Collection[str] = ()) -> Watcher:
    if arguments.timeout is not None and not 0 < arguments.timeout <= 3600:
        raise ConfigurationError("--timeout is out of range; give more than 0, and at most 3600")
    if not arguments.config:
        settings = Settings(ceph_timeout=arguments.timeout or Settings.ceph_timeout)
        login = Login(arguments.ceph_conf or "", arguments.id, keyring=arguments.keyring)
        return Watcher(settings, logins=[login], named_pools=named_pools)
    if arguments.ceph_conf:
        raise ConfigurationError("--ceph-conf and --config-file both name the cluster; give one")
    from capacity_reporter.conf import backends, files, options

    conf = files.load(arguments.config)
    settings = options.read_settings(conf)
    if arguments.id or arguments.keyring:
        settings = replace(settings, ceph_user=arguments.id, ceph_keyring=arguments.keyring)
    settings = replace(settings, ceph_timeout=arguments.timeout or settings.ceph_timeout)
    return Watcher(settings, backends.rbd_backends(conf), named_pools=named_pools)


def count(watcher: Watcher, with_images: bool = False) -> Snapshot:
    """Walk every pool, and print what could not be read. A watcher can do this once."""
    with _progress_bar(watcher) as on_progress:
        watcher.walk_once(on_progress)
    snapshot = watcher.snapshot(with_images)
    for _, line in snapshot.fault_lines():
        output.complain(line)
    return snapshot


def failure_status(snapshot: Snapshot) -> int:
    """The exit status of a command that could not count all that it needed."""
    return max((fault.error.exit_status for fault in snapshot.faults), default=1)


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
            walks = watcher.snapshot().walks.values()
            bar.update(
                task,
                total=len(walks) or None,
                completed=sum(walk.is_counted for walk in walks),
                images=sum(walk.images_seen for walk in walks),
            )

        yield update
