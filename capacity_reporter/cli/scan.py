"""`capacity-reporter scan`."""

import argparse
import heapq
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter.cli import ceph_client, output
from capacity_reporter.cli.output import Row, ratio_text, size_text
from capacity_reporter.driver import Place
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.summary import pool_summaries
from capacity_reporter.watch.snapshot import Snapshot

_IMAGE_COLUMNS = ("pool", "namespace", "name", "size_bytes", "data_pool", "in_trash", "fsid")
_IMAGES_IN_A_TABLE = 100
_BAR_WIDTH = 10


def run(arguments: argparse.Namespace) -> int:
    watcher = ceph_client.watcher_for(arguments, arguments.pool)
    snapshot = ceph_client.count(watcher, arguments.images)
    reports = snapshot.reports
    pools = [pool for report in reports.values() for pool in pool_summaries(report)]
    for pool in pools:
        pool["scan_seconds"] = snapshot.walks[pool["fsid"], pool["id"]].first_seconds
    faults = snapshot.faults
    names = [pool["name"] for pool in pools]
    if reports and (unknown := [name for name in arguments.pool if name not in names]):
        raise ConfigurationError(
            f"no pool is named {unknown[0]}; give one of: {', '.join(names) or '(there is none)'}"
        )
    pools = [pool for pool in pools if not arguments.pool or pool["name"] in arguments.pool]
    if reports:
        (_print_images if arguments.images else _print_pools)(pools, snapshot, arguments)
    if any(isinstance(fault.error, ConfigurationError) for fault in faults):
        return ConfigurationError.exit_status
    all_counted = all(pool["complete"] for pool in pools) and (arguments.pool or not faults)
    return 0 if reports and all_counted else 1


def _print_pools(pools: Sequence[Row], _snapshot: Snapshot, arguments: argparse.Namespace) -> None:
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


def _print_images(pools: Sequence[Row], snapshot: Snapshot, arguments: argparse.Namespace) -> None:
    images = list(_images_behind(pools, snapshot))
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


def _images_behind(pools: Sequence[Row], snapshot: Snapshot) -> Iterator[dict[str, Any]]:
    """Those listed in the pools, and those of other pools whose data goes to them."""
    shown = {(pool["fsid"], pool["id"]) for pool in pools}
    names = {
        (fsid, pool.id): pool.name
        for fsid, report in snapshot.reports.items()
        for pool in report.layout.pools
    }
    for image in snapshot.images:
        pool, data_pool = (image.fsid, image.pool_id), (image.fsid, image.data_pool_id)
        if pool in names and (pool in shown or data_pool in shown):
            yield {
                "pool": names[pool],
                "namespace": image.namespace,
                "name": image.name,
                "size_bytes": image.size_bytes,
                "data_pool": names.get(data_pool),
                "in_trash": image.place is not Place.LISTED,
                "fsid": image.fsid,
            }
