"""`scan --by project` and `scan --by namespace`."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_reporter.cli import cloud_client, output
from capacity_reporter.cli.output import Row, size_text
from capacity_reporter.cli.scan_pools import problem_notes
from capacity_reporter.cloud.records import Volume
from capacity_reporter.planning import _rows, holders
from capacity_reporter.survey._reading import survey_of
from capacity_reporter.survey._value import Configuration, Survey
from capacity_reporter.watch.details import Sessions, read_descriptions
from capacity_reporter.watch.snapshot import ImageRecord, Snapshot

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder

_LEGEND = {
    "Provisioned": "The total size of the images, without those in the trash.",
    "Trash": "The total size of the images in the trash.",
}
_WRITTEN = (
    "The data in the images, without trash, snapshots and parents, as `rbd du` counts it. "
    "With >=, some have no valid object map, so more may be written."
)


def added_up(survey: Survey, arguments: argparse.Namespace) -> list[ImageRecord]:
    return _rows.images_in(survey, arguments.pool)


def show(pools: Sequence[Row], survey: Survey, arguments: argparse.Namespace) -> None:
    add_up = _rows.project_rows if arguments.by == "project" else _rows.namespace_rows
    groups = add_up(survey, added_up(survey, arguments), arguments.written)
    if arguments.format == "table":
        _print_table(groups, pools, arguments)
    else:
        columns = list(groups[0]) if groups else ["pool", "namespace"]
        output.print_data(arguments.format, {"groups": groups}, groups, columns)


def print_groups(
    pools: Sequence[Row],
    snapshot: Snapshot,
    sessions: Sessions,
    cinder: "Cinder | None",
    arguments: argparse.Namespace,
) -> None:
    """As `show`: by project if there is a `cinder` to ask. Kept for programs that call it."""
    given = {"pool": [pool["name"] for pool in pools], "by": "project" if cinder else "namespace"}
    arguments, survey = argparse.Namespace(**vars(arguments) | given), survey_of(snapshot)
    if arguments.written:
        survey = replace(
            survey, descriptions=read_descriptions(sessions, added_up(survey, arguments))
        )
    if cinder:
        from capacity_reporter.cloud.projects import project_names

        survey = replace(
            survey,
            configuration=Configuration(cloud_client.name_template(arguments)),
            volumes=tuple(cinder.volumes()),
            project_names=project_names(arguments.os_cloud),
        )
    show(pools, survey, arguments)


def project_groups(
    arguments: argparse.Namespace,
    images: Sequence[ImageRecord],
    volumes: Sequence[Volume],
    written: holders.Written | None,
) -> list[holders.Group]:
    """Kept for programs that call it. `api.projects` does the same from a survey."""
    from capacity_reporter.cloud.projects import project_names

    template, names = cloud_client.name_template(arguments), project_names(arguments.os_cloud)
    return holders.by_project(images, volumes, template, names, written)


def _print_table(
    groups: Sequence[Row], pools: Sequence[Row], arguments: argparse.Namespace
) -> None:
    def cells(group: Row) -> list[str]:
        if arguments.by == "project":
            names = [group["name"] or "(no project)"]
        else:
            names = [group["pool"], group["namespace"] or "(default)"]
        sizes = [size_text(group["provisioned_bytes"]), size_text(group["trash_bytes"])]
        if arguments.written:
            sizes.append(holders.written_text(group))
        return [*names, f"{group['image_count']:,}", *sizes]

    legend = _LEGEND | {"Written": _WRITTEN} if arguments.written else _LEGEND
    names = ["Project"] if arguments.by == "project" else ["Pool", "Namespace"]
    headers = [*names, "Images", *legend]
    output.print_table(headers, map(cells, groups), right=range(len(names), len(headers)))
    notes = [f"(no project): {holders.NO_PROJECT}"] if arguments.by == "project" else []
    output.print_notes([*notes, *problem_notes(pools)])
    output.print_legend(legend)
