"""`scan --images`."""

import argparse
import heapq
from collections.abc import Mapping, Sequence
from typing import Any

from capacity_reporter.cli import output
from capacity_reporter.cli.output import Row, size_text
from capacity_reporter.cli.scan_pools import problem_notes
from capacity_reporter.driver import Place
from capacity_reporter.summary import pool_names
from capacity_reporter.watch.details import Sessions, written_bytes
from capacity_reporter.watch.snapshot import ImageRecord, PoolKey, Snapshot

_COLUMNS = ("pool", "namespace", "name", "size_bytes", "data_pool", "in_trash", "fsid")
_IMAGES_IN_A_TABLE = 100
_WRITTEN = (
    "The data in the image itself, without its snapshots and its parent, as `rbd du` counts it. "
    "It is - for an image with no valid object map."
)


def print_images(
    pools: Sequence[Row], snapshot: Snapshot, sessions: Sessions, arguments: argparse.Namespace
) -> None:
    """Those listed in the pools, and those of other pools whose data goes to them."""
    names, shown = pool_names(snapshot), {(pool["fsid"], pool["id"]) for pool in pools}
    images = [
        image
        for image in snapshot.images
        if (image.fsid, image.pool_id) in names
        and ((image.fsid, image.pool_id) in shown or (image.fsid, image.data_pool_id) in shown)
    ]
    limit = arguments.limit or (_IMAGES_IN_A_TABLE if arguments.format == "table" else len(images))
    largest = heapq.nsmallest(limit, images, key=lambda image: (-image.size_bytes, image.name))
    rows = [_row(image, names) for image in largest]
    if arguments.written:
        written = written_bytes(sessions, largest)
        for row, image in zip(rows, largest, strict=True):
            row["written_bytes"] = written[image]
    if arguments.format != "table":
        columns = [*_COLUMNS, "written_bytes"] if arguments.written else _COLUMNS
        output.print_data(arguments.format, {"pools": pools, "images": rows}, rows, columns)
        return
    legend = {"Size": "The provisioned size of the image."}
    if arguments.written:
        legend["Written"] = _WRITTEN
    output.print_table((*legend, "Pool", "Image", ""), map(_cells, rows), right=range(len(legend)))
    more = len(images) - len(largest)
    cut = [f"And {more:,} more, none larger: raise --limit, or use -f csv."] if more else []
    output.print_notes([*cut, *problem_notes(pools)])
    output.print_legend(legend)


def _row(image: ImageRecord, names: Mapping[PoolKey, str]) -> dict[str, Any]:
    return {
        "pool": names[image.fsid, image.pool_id],
        "namespace": image.namespace,
        "name": image.name,
        "size_bytes": image.size_bytes,
        "data_pool": names.get((image.fsid, image.data_pool_id)),
        "in_trash": image.place is not Place.LISTED,
        "fsid": image.fsid,
    }


def _cells(image: Row) -> list[str]:
    notes = ["in the trash"] * image["in_trash"]
    if image["data_pool"] != image["pool"]:
        notes.append(f"data in {image['data_pool']}")
    sizes = (size_text(image[key]) for key in ("size_bytes", "written_bytes") if key in image)
    name = "/".join(filter(None, (image["namespace"], image["name"])))
    return [*sizes, image["pool"], name, ", ".join(notes)]
