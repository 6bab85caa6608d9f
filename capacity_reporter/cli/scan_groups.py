"""`scan --by`."""

import argparse
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from capacity_reporter.cli import output
from capacity_reporter.cli.scan_images import WRITTEN_LEGEND
from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.owners import is_known_by_its_snapshots
from capacity_reporter.survey.value import Survey
from capacity_reporter.text import size_text
from capacity_reporter.usage.pools import PoolRow
from capacity_reporter.views.holdings.groups import (
    NO_PROJECT,
    GroupRow,
    NamespaceRow,
    ProjectRow,
    Totals,
    group_rows,
    namespace_rows,
    project_rows,
    written_text,
)
from capacity_reporter.views.holdings.pools import PoolTotal, images_in, pool_totals

_LEGEND = {
    "Provisioned": "The total size of the images, without those in the trash.",
    "Trash": "The total size of the images in the trash.",
}
_QUOTA_LEGEND = {
    "Quota": "The gigabytes that Cinder lets the project have, in volumes and snapshots.",
    "Unspent": "What it may still provision.",
}
_OF_QUOTAS = ("quota_bytes", "unspent_quota_bytes", "has_quota_limit")
_AT_LEAST = " With >=, some have no valid object map, so there may be more."
_OF_WRITTEN = (
    *("written_bytes", "written_at_least_bytes", "unmeasured_image_count"),
    *("snapshot_bytes", "snapshot_at_least_bytes", "trash_written_at_least_bytes"),
)


class _Grouping(NamedTuple):
    # What names a group, in a table and in JSON.
    headers: tuple[str, ...]
    keys: tuple[str, ...]
    # The name and the meaning of the group that has no name.
    nameless: str = ""
    meaning: str = ""


_GROUPINGS = {
    "project": _Grouping(("Project",), ("name", "project_id"), "(no project)", NO_PROJECT),
    "volume-type": _Grouping(
        ("Volume type",), ("name",), "(no type)", "RBD images that are no volume of this cloud."
    ),
    "kind": _Grouping(("Kind",), ("name",)),
    "namespace": _Grouping(("Pool", "Namespace"), ("pool", "namespace", "fsid"), "(default)"),
}


def described(survey: Survey, arguments: argparse.Namespace) -> list[ImageRecord]:
    """The images whose headers `show` needs."""
    if arguments.written:
        return images_in(survey, arguments.pool, by_data=True)
    has_owners = arguments.by in ("project", "volume-type")
    return list(filter(is_known_by_its_snapshots, images_in(survey))) if has_owners else []


def show(
    pools: Sequence[PoolRow], survey: Survey, arguments: argparse.Namespace, problems: Sequence[str]
) -> None:
    images, grouping = images_in(survey, arguments.pool), _GROUPINGS[arguments.by]
    is_by_project = arguments.by == "project"
    groups: Sequence[GroupRow | NamespaceRow]
    if arguments.by in ("kind", "volume-type"):
        groups = group_rows(survey, images, arguments.by)
    else:
        groups = (project_rows if is_by_project else namespace_rows)(survey, images)
    if arguments.sort == "written":
        groups = sorted(groups, key=lambda g: -g.written_at_least_bytes - g.snapshot_at_least_bytes)
    totals = pool_totals(survey, pools) if arguments.written else []
    if arguments.format == "table":
        _print_table(groups, grouping, arguments.written)
        notes = [f"{grouping.nameless}: {grouping.meaning}"] if grouping.meaning else []
        counted = f"Counted at {survey.taken_at:%Y-%m-%d %H:%M:%S %Z}."
        output.print_notes([*notes, *_beside_ceph(totals), counted])
        written = {column: text + _AT_LEAST for column, text in WRITTEN_LEGEND.items()}
        legend = _LEGEND | written if arguments.written else _LEGEND
        output.print_legend(legend | _QUOTA_LEGEND if is_by_project else legend)
    else:
        sums = (k for k in output.columns_of(Totals) if arguments.written or k not in _OF_WRITTEN)
        rows = output.as_dicts(
            groups, columns := [*grouping.keys, *sums, *_OF_QUOTAS * is_by_project]
        )
        document = {"groups": rows, "totals": totals} if arguments.written else {"groups": rows}
        output.print_data(arguments.format, document, rows, columns, problems)


def _print_table(
    groups: Sequence[GroupRow | NamespaceRow], grouping: _Grouping, with_written: bool
) -> None:
    def cells(group: GroupRow | NamespaceRow) -> list[str]:
        names = [group.name] if isinstance(group, GroupRow) else [group.pool, group.namespace]
        sizes = [size_text(group.provisioned_bytes), size_text(group.trash_bytes)]
        if with_written:
            sign = ">=" * (group.snapshot_bytes is None)
            sizes += written_text(group), sign + size_text(group.snapshot_at_least_bytes)
        if isinstance(group, ProjectRow):
            limit = "no limit" if group.has_quota_limit is False else size_text(group.quota_bytes)
            sizes += limit, size_text(group.unspent_quota_bytes)
        return [*(name or grouping.nameless for name in names), f"{group.image_count:,}", *sizes]

    headers = [*grouping.headers, "RBD images", *_LEGEND, *(WRITTEN_LEGEND if with_written else ())]
    headers += _QUOTA_LEGEND if grouping is _GROUPINGS["project"] else ()
    output.print_table(headers, map(cells, groups), range(len(grouping.headers), len(headers)))


def _beside_ceph(totals: Sequence[PoolTotal]) -> Iterator[str]:
    if not totals:
        return
    ours, difference = (
        sum(pool.images_bytes for pool in totals),
        sum(pool.difference_bytes for pool in totals),
    )
    line = (
        f"With their snapshots and the trash, the images hold {size_text(ours)}. Ceph has "
        f"allocated {size_text(ours - difference)} before replication"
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
    if unmeasured := sum(pool.unmeasured_image_count for pool in totals):
        yield f"RBD images that could not be measured in full: {unmeasured:,}."
