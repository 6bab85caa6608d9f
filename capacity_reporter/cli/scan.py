"""`capacity-reporter scan`."""

import argparse
import contextlib
import heapq
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from capacity_reporter.cli import output
from capacity_reporter.cli.output import Row, ratio_text, size_text
from capacity_reporter.driver import Place
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import Login, Settings
from capacity_reporter.summary import pool_summaries
from capacity_reporter.watch.watcher import Watcher

_IMAGE_COLUMNS = ("pool", "namespace", "name", "size_bytes", "data_pool", "in_trash", "fsid")
_IMAGES_IN_A_TABLE = 100
_BAR_WIDTH = 10


def run(arguments: argparse.Namespace) -> int:
    watcher = _watcher(arguments)
    with _progress_bar(watcher) as on_progress:
        watcher.walk_once(on_progress)
    reports = watcher.reports()
    pools = [pool for report in reports.values() for pool in pool_summaries(report)]
    for pool in pools:
        pool["scan_seconds"] = watcher.clusters[pool["fsid"]].pools[pool["id"]].first_walk_seconds
    faults = watcher.faults()
    for fault in faults:
        output.complain(fault)
    names = [pool["name"] for pool in pools]
    if reports and (unknown := [name for name in arguments.pool if name not in names]):
        raise ConfigurationError(
            f"no pool is named {unknown[0]}; give one of: {', '.join(names) or '(there is none)'}"
        )
    pools = [pool for pool in pools if not arguments.pool or pool["name"] in arguments.pool]
    if reports:
        (_print_images if arguments.images else _print_pools)(pools, watcher, arguments)
    if any(isinstance(fault.error, ConfigurationError) for fault in faults):
        return ConfigurationError.exit_status
    all_counted = all(pool["complete"] for pool in pools) and (arguments.pool or not faults)
    return 0 if reports and all_counted else 1


def _watcher(arguments: argparse.Namespace) -> Watcher:
    if arguments.timeout is not None and not 0 < arguments.timeout <= 3600:
        raise ConfigurationError("--timeout is out of range; give more than 0, and at most 3600")
    if not arguments.config:
        settings = Settings(ceph_timeout=arguments.timeout or Settings.ceph_timeout)
        login = Login(arguments.ceph_conf or "", arguments.id, keyring=arguments.keyring)
        return Watcher(settings, logins=[login], named_pools=arguments.pool)
    if arguments.ceph_conf:
        raise ConfigurationError("--ceph-conf and --config-file both name the cluster; give one")
    from capacity_reporter.conf import backends, files, options

    conf = files.load(arguments.config)
    settings = options.read_settings(conf)
    if arguments.id or arguments.keyring:
        settings = replace(settings, ceph_user=arguments.id, ceph_keyring=arguments.keyring)
    settings = replace(settings, ceph_timeout=arguments.timeout or settings.ceph_timeout)
    return Watcher(settings, backends.rbd_backends(conf), named_pools=arguments.pool)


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
            found = [p.inventory for c in watcher.clusters.values() for p in c.pools.values()]
            done = sum(inventory.count is not None for inventory in found)
            bar.update(task, total=len(found) or None, completed=done, images=sum(map(len, found)))

        yield update


def _print_pools(pools: Sequence[Row], _watcher: Watcher, arguments: argparse.Namespace) -> None:
    if arguments.format != "table":
        columns = list(pools[0]) if pools else ["name"]
        output.print_data(arguments.format, {"pools": pools}, pools, columns)
        return
    from rich.progress_bar import ProgressBar

    def row(pool: Row) -> list[Any]:
        usage, osd = pool["virtual_usage_ratio"], pool["limiting_osd"]
        limit = {"quota": "quota", "osd": "no OSD" if osd is None else f"osd.{osd}", None: "-"}
        colour = "red" if (usage or 0) >= 1 else "green"
        return [
            pool["name"] + ("" if pool["complete"] else " *"),
            "-" if pool["image_count"] is None else f"{pool['image_count']:,}",
            size_text(pool["committed_bytes"]),
            ratio_text(pool["own_ratio"]),
            ratio_text(pool["storage_ratio"]),
            ratio_text(usage),
            ProgressBar(1, usage or 0, _BAR_WIDTH, complete_style=colour, finished_style=colour),
            limit[pool["limited_by"]],
        ]

    headers = ("Pool", "Images", "Committed", "Own", "Disks", "Usage", "", "Limit")
    output.print_table(headers, map(row, pools), right=range(1, 6))
    output.print_notes([*_sharing_notes(pools), *_problem_notes(pools)])


def _sharing_notes(pools: Sequence[Row]) -> Iterator[str]:
    circles: dict[tuple[str, frozenset[str]], list[str]] = {}
    for pool in pools:
        if pool["shares_disks_with"]:
            circle = frozenset([pool["name"], *pool["shares_disks_with"]])
            circles.setdefault((pool["fsid"], circle), []).append(pool["name"])
    for (_, circle), names in circles.items():
        if others := sorted(circle.difference(names)):
            verb = "shares" if len(names) == 1 else "share"
            yield f"{', '.join(names)} {verb} disks with {', '.join(others)}."
        else:
            yield f"{', '.join(names)} share disks."


def _problem_notes(pools: Sequence[Row]) -> Iterator[str]:
    return (f"* incomplete: {problem}" for pool in pools for problem in pool["problems"])


def _print_images(pools: Sequence[Row], watcher: Watcher, arguments: argparse.Namespace) -> None:
    images = list(_images_behind(pools, watcher))
    limit = arguments.limit or (_IMAGES_IN_A_TABLE if arguments.format == "table" else len(images))
    largest = heapq.nsmallest(
        limit, images, key=lambda image: (-image["size_bytes"], image["name"])
    )
    if arguments.format != "table":
        document = {"pools": pools, "images": largest}
        output.print_data(arguments.format, document, largest, _IMAGE_COLUMNS)
        return

    def row(image: Row) -> list[str]:
        notes = ["in the trash"] * image["in_trash"]
        if image["data_pool"] != image["pool"]:
            notes.append(f"data in {image['data_pool']}")
        name = "/".join(filter(None, (image["namespace"], image["name"])))
        return [size_text(image["size_bytes"]), image["pool"], name, ", ".join(notes)]

    output.print_table(("Size", "Pool", "Image", ""), map(row, largest), right=[0])
    more = len(images) - len(largest)
    cut = [f"And {more:,} more, none larger: raise --limit, or use -f csv."] if more else []
    output.print_notes([*cut, *_problem_notes(pools)])


def _images_behind(pools: Sequence[Row], watcher: Watcher) -> Iterator[dict[str, Any]]:
    """Those listed in the pools, and those of other pools whose data goes to them."""
    shown = {(pool["fsid"], pool["id"]) for pool in pools}
    for fsid, report in watcher.reports().items():
        names = {pool.id: pool.name for pool in report.layout.pools}
        for pool_id in report.counts:
            for namespace, image in watcher.clusters[fsid].pools[pool_id].inventory.images():
                data_pool_id = pool_id if image.data_pool_id is None else image.data_pool_id
                if (fsid, pool_id) in shown or (fsid, data_pool_id) in shown:
                    yield {
                        "pool": names[pool_id],
                        "namespace": namespace,
                        "name": image.name,
                        "size_bytes": image.size_bytes,
                        "data_pool": names.get(data_pool_id),
                        "in_trash": image.place is not Place.LISTED,
                        "fsid": fsid,
                    }
