"""`scan --images` and `scan --project`."""

import argparse
from collections.abc import Iterator, Sequence
from datetime import datetime

from capacity_reporter.cli import output
from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.owners import is_known_by_its_snapshots
from capacity_reporter.survey.value import Survey
from capacity_reporter.text import age_text, size_text
from capacity_reporter.usage.pools import PoolRow
from capacity_reporter.views.holdings.images import (
    ImageRow,
    image_rows,
    largest,
    most_written,
    project_id,
)
from capacity_reporter.views.holdings.pools import images_in

_OF_WRITTEN = ("written_bytes", "snapshot_bytes", "snapshots")
_IMAGES_IN_A_TABLE = 100
WRITTEN_LEGEND = {
    "Written": "All the data that an image has now, in whole objects, without its parent's. For "
    "an image with snapshots, `rbd du` shows only what has changed since the last one.",
    "Snapshots": "The older data that only its snapshots hold. With Written, it adds up to the "
    "total of `rbd du`.",
}
_UNMEASURED = " It is - without a valid object map."


def described(survey: Survey, arguments: argparse.Namespace) -> list[ImageRecord]:
    """The images whose headers `show` needs. Their owners are not known yet."""
    images = images_in(survey, arguments.pool, by_data=True)
    if arguments.project is None and arguments.sort != "written":
        images = largest(images, _limit(arguments))
    return list({*images, *filter(is_known_by_its_snapshots, images_in(survey))})


def show(
    pools: Sequence[PoolRow], survey: Survey, arguments: argparse.Namespace, problems: Sequence[str]
) -> None:
    """Those listed in the pools, and those of other pools whose data goes to them."""
    images, project = images_in(survey, arguments.pool, by_data=True), None
    if arguments.project is not None:
        project, owners = project_id(survey, arguments.project), survey.owners
        images = [image for image in images if owners.of(image).project_id == project]
    if arguments.sort == "written":
        first = most_written(survey, images, _limit(arguments))
    else:
        first = largest(images, _limit(arguments))
    rows = image_rows(survey, first)
    if arguments.format != "table":
        keys = [k for k in output.columns_of(ImageRow) if arguments.written or k not in _OF_WRITTEN]
        listed = rows if arguments.written else output.as_dicts(rows, keys)
        columns = [key for key in keys if key != "snapshots"]
        output.print_data(
            arguments.format, {"pools": pools, "images": listed}, rows, columns, problems
        )
        return
    legend = {"Size": "The provisioned size of the image."}
    if arguments.written:
        legend |= {column: text + _UNMEASURED for column, text in WRITTEN_LEGEND.items()}
    if project:
        _print_project(project, rows, survey)
        legend["Snapshots"] += " A snapshot's own row has what it alone holds."
    else:
        _print_images(rows, list(legend), survey)
    more = len(images) - len(rows)
    cut = [f"And {more:,} more, none larger: raise --limit, or use -f csv."] if more else []
    output.print_notes(cut)
    output.print_legend(legend)


def _limit(arguments: argparse.Namespace) -> int | None:
    return arguments.limit or (_IMAGES_IN_A_TABLE if arguments.format == "table" else None)


def _sizes(image: ImageRow) -> list[str]:
    return list(map(size_text, (image.size_bytes, image.written_bytes, image.snapshot_bytes)))


def _print_images(rows: Sequence[ImageRow], sizes: Sequence[str], survey: Survey) -> None:
    has_owners, projects = survey.volumes is not None, survey.project_names or {}

    def cells(image: ImageRow) -> list[str]:
        notes = ["in the trash"] * image.in_trash
        if image.data_pool != image.pool:
            notes.append(f"data in {image.data_pool}")
        name = "/".join(filter(None, (image.namespace, image.name)))
        project = [projects.get(image.project_id or "", image.project_id or "-")] * has_owners
        return [*_sizes(image)[: len(sizes)], image.pool, name, *project, ", ".join(notes)]

    headers = (*sizes, "Pool", "Image", *["Project"] * has_owners, "")
    output.print_table(headers, map(cells, rows), right=range(len(sizes)))


def _print_project(project: str, rows: Sequence[ImageRow], survey: Survey) -> None:
    def age(created_at: datetime | None) -> str:
        if not created_at:
            return "-"
        return age_text(max(0, round((survey.taken_at - created_at).total_seconds())))

    def lines() -> Iterator[list[str | None]]:
        for image in rows:
            name = image.owner_name or image.owner_id
            if image.name.endswith(".deleted"):
                name = f"(deleted parent of {name})"
            yield [
                image.kind,
                name,
                image.status,
                age(image.created_at),
                *_sizes(image),
                image.pool,
            ]
            for each in image.snapshots:
                name, status = each.owner_name or each.name, each.status or "-"
                yield [
                    "",
                    f"  @{name}",
                    status,
                    age(each.created_at),
                    "",
                    "",
                    size_text(each.own_bytes),
                    "",
                ]

    name = (survey.project_names or {}).get(project)
    title = f"{name} ({project})" if name else project
    output.print_line(f"Project {title}, at {survey.taken_at:%Y-%m-%d %H:%M:%S %Z}")
    headers = ("Kind", "Name", "Status", "Age", "Size", *WRITTEN_LEGEND, "Pool")
    output.print_table(headers, lines(), right=range(3, 7))
