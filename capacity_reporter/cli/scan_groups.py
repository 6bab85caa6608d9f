"""`scan --by`."""

import argparse
from collections.abc import Iterator, Sequence

from capacity_reporter.cli import output
from capacity_reporter.cli.output import Row, size_text
from capacity_reporter.cli.scan_images import WRITTEN_LEGEND
from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.owners import is_known_by_its_snapshots
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import beside_ceph
from capacity_reporter.views.holdings import holders, rows

_LEGEND = {
    "Provisioned": "The total size of the images, without those in the trash.",
    "Trash": "The total size of the images in the trash.",
}
_AT_LEAST = " With >=, some have no valid object map, so there may be more."
# The first column's header, and the name and the meaning of the group that has no name.
_GROUPS = {
    "project": ("Project", "(no project)", holders.NO_PROJECT),
    "volume-type": ("Volume type", "(no type)", "RBD images that are no volume of this cloud."),
    "kind": ("Kind", "", ""),
    "namespace": ("Namespace", "(default)", ""),
}


def described(survey: Survey, arguments: argparse.Namespace) -> list[ImageRecord]:
    """The images whose headers `show` needs."""
    if arguments.written:
        return rows.images_in(survey, arguments.pool, by_data=True)
    has_owners = arguments.by in ("project", "volume-type")
    return list(filter(is_known_by_its_snapshots, rows.images_in(survey))) if has_owners else []


def show(
    pools: Sequence[Row], survey: Survey, arguments: argparse.Namespace, problems: Sequence[str]
) -> None:
    images = rows.images_in(survey, arguments.pool)
    groups = rows.group_rows(survey, images, arguments.by, arguments.written)
    if arguments.sort == "written":
        groups.sort(key=lambda g: -g["written_at_least_bytes"] - g["snapshot_at_least_bytes"])
    totals = beside_ceph(survey, pools) if arguments.written else []
    if arguments.format == "table":
        _print_table(groups, arguments)
        nameless, meaning = _GROUPS[arguments.by][1:]
        notes = [f"{nameless}: {meaning}"] if meaning else []
        counted = f"Counted at {survey.taken_at:%Y-%m-%d %H:%M:%S %Z}."
        output.print_notes([*notes, *_beside_ceph(totals), counted])
        written = {column: text + _AT_LEAST for column, text in WRITTEN_LEGEND.items()}
        output.print_legend(_LEGEND | written if arguments.written else _LEGEND)
    else:
        columns = (
            list(groups[0])
            if groups
            else ["pool", "namespace"]
            if arguments.by == "namespace"
            else ["name"]
        )
        document = {"groups": groups} | ({"totals": totals} if arguments.written else {})
        output.print_data(arguments.format, document, groups, columns, problems)


def _print_table(groups: Sequence[Row], arguments: argparse.Namespace) -> None:
    header, nameless, _ = _GROUPS[arguments.by]
    keys = (
        {"Pool": "pool", header: "namespace"} if arguments.by == "namespace" else {header: "name"}
    )

    def cells(group: Row) -> list[str]:
        sizes = [size_text(group["provisioned_bytes"]), size_text(group["trash_bytes"])]
        if arguments.written:
            sign = ">=" * (group["snapshot_bytes"] is None)
            sizes += holders.written_text(group), sign + size_text(group["snapshot_at_least_bytes"])
        return [
            *(group[key] or nameless for key in keys.values()),
            f"{group['image_count']:,}",
            *sizes,
        ]

    headers = [*keys, "RBD images", *_LEGEND, *(WRITTEN_LEGEND if arguments.written else ())]
    output.print_table(headers, map(cells, groups), right=range(len(keys), len(headers)))


def _beside_ceph(totals: Sequence[Row]) -> Iterator[str]:
    def total(key: str) -> int:
        return sum(row[key] for row in totals)

    if not totals:
        return
    ours, difference = total("images_bytes"), total("difference_bytes")
    line = (
        f"With their snapshots and the trash, the images hold {size_text(ours)}. Ceph has "
        f"allocated {size_text(total('allocated_bytes'))} before replication"
    )
    if difference > 0:
        yield (
            f"{line}, which is {size_text(difference)} less: an object that is partly written, "
            "compressed or partly shared with a snapshot counts in full here."
        )
    elif difference < 0:
        yield (
            f"{line}, which is {size_text(-difference)} more: it also counts headers, objects "
            "that are not RBD's, and deleted data that it has yet to trim."
        )
    else:
        yield f"{line}."
    if unmeasured := total("unmeasured_image_count"):
        yield f"RBD images that could not be measured in full: {unmeasured:,}."
