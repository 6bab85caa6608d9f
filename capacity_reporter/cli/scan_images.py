"""`scan --images`."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from capacity_reporter.cli import output
from capacity_reporter.cli.output import Row, size_text
from capacity_reporter.cli.scan_pools import problem_notes
from capacity_reporter.planning import _rows
from capacity_reporter.survey._reading import survey_of
from capacity_reporter.survey._value import Survey
from capacity_reporter.watch.details import Sessions, read_descriptions
from capacity_reporter.watch.snapshot import ImageRecord, Snapshot

_COLUMNS = ("pool", "namespace", "name", "size_bytes", "data_pool", "in_trash", "fsid")
_IMAGES_IN_A_TABLE = 100
_WRITTEN = (
    "The data in the image itself, without its snapshots and its parent, as `rbd du` counts it. "
    "It is - for an image with no valid object map."
)


def shown(survey: Survey, arguments: argparse.Namespace) -> list[ImageRecord]:
    limit = arguments.limit or (_IMAGES_IN_A_TABLE if arguments.format == "table" else None)
    return _rows.largest(_rows.images_in(survey, arguments.pool, by_data=True), limit)


def show(pools: Sequence[Row], survey: Survey, arguments: argparse.Namespace) -> None:
    """Those listed in the pools, and those of other pools whose data goes to them."""
    rows = _rows.image_rows(survey, shown(survey, arguments), arguments.written)
    if arguments.format != "table":
        columns = [*_COLUMNS, "written_bytes"] if arguments.written else _COLUMNS
        output.print_data(arguments.format, {"pools": pools, "images": rows}, rows, columns)
        return
    legend = {"Size": "The provisioned size of the image."}
    if arguments.written:
        legend["Written"] = _WRITTEN
    output.print_table((*legend, "Pool", "Image", ""), map(_cells, rows), right=range(len(legend)))
    more = len(_rows.images_in(survey, arguments.pool, by_data=True)) - len(rows)
    cut = [f"And {more:,} more, none larger: raise --limit, or use -f csv."] if more else []
    output.print_notes([*cut, *problem_notes(pools)])
    output.print_legend(legend)


def print_images(
    pools: Sequence[Row], snapshot: Snapshot, sessions: Sessions, arguments: argparse.Namespace
) -> None:
    """As `show`. Kept for programs that call it."""
    arguments = argparse.Namespace(**vars(arguments) | {"pool": [pool["name"] for pool in pools]})
    survey = survey_of(snapshot)
    if arguments.written:
        survey = replace(survey, descriptions=read_descriptions(sessions, shown(survey, arguments)))
    show(pools, survey, arguments)


def _cells(image: Row) -> list[str]:
    notes = ["in the trash"] * image["in_trash"]
    if image["data_pool"] != image["pool"]:
        notes.append(f"data in {image['data_pool']}")
    sizes = (size_text(image[key]) for key in ("size_bytes", "written_bytes") if key in image)
    name = "/".join(filter(None, (image["namespace"], image["name"])))
    return [*sizes, image["pool"], name, ", ".join(notes)]
