"""A survey's pools, images and their sums, under the names that JSON and CSV have."""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from typing import Any

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.census import ImageRecord, Place, PoolKey
from capacity_reporter.model.description import Description, SnapshotKind
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.survey.owners import Owners
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.text import some_of
from capacity_reporter.usage.pools import pool_names, pool_summaries
from capacity_reporter.views.holdings import groups

Row = dict[str, Any]
_POOLS_SUGGESTED = 20


def pool_rows(survey: Survey, names: Collection[str] = (), ratio: float = 1.0) -> list[Row]:
    """Those of these names, or else all that may hold images."""
    pools = [
        pool
        for report in survey.reports.values()
        for pool in pool_summaries(report, target_ratio=ratio, walks=survey.walks)
    ]
    known = [pool["name"] for pool in pools]
    if unknown := [name for name in names if name not in known]:
        choices = some_of(known, _POOLS_SUGGESTED) or "(there is none)"
        raise ConfigurationError(f"no pool is named {unknown[0]}; give one of: {choices}")
    return [pool for pool in pools if not names or pool["name"] in names]


def images_in(
    survey: Survey, pools: Collection[str] = (), by_data: bool = False
) -> list[ImageRecord]:
    """Those that these pools list and, `by_data`, also those whose data goes to them."""
    images = survey.need(survey.images)
    if not pools:
        return list(images)
    shown = {key for key, name in pool_names(survey.snapshot).items() if name in pools}
    return [
        image
        for image in images
        if (image.fsid, image.pool_id) in shown
        or (by_data and (image.fsid, image.data_pool_id) in shown)
    ]


def largest(images: Sequence[ImageRecord], limit: int | None = None) -> list[ImageRecord]:
    return heapq.nsmallest(limit or len(images), images, key=lambda i: (-i.size_bytes, i.name))


def most_written(
    survey: Survey, images: Sequence[ImageRecord], limit: int | None = None
) -> list[ImageRecord]:
    """With their snapshots. What cannot be measured counts as nothing."""
    written = Written(survey)
    return heapq.nsmallest(
        limit or len(images), images, key=lambda i: (-written.at_least(i), i.name)
    )


def project_id(survey: Survey, given: str) -> str:
    """From an id or a name. A project that Keystone has deleted may still hold images."""
    survey.need(survey.volumes)
    names, owners = survey.project_names or {}, Owners(survey)
    if given in names or any(owners.of(i).project_id == given for i in survey.images or ()):
        return given
    found = sorted(id_ for id_, name in names.items() if name == given)
    if len(found) > 1:
        raise ConfigurationError(
            f"several projects are named {given}; give one of their ids: {some_of(found)}"
        )
    if not found:
        raise ConfigurationError(
            f"no project has the id or the name {given}; give one from `scan --by project`"
        )
    return found[0]


def image_rows(survey: Survey, images: Iterable[ImageRecord], with_written: bool) -> list[Row]:
    names: dict[PoolKey, str] = pool_names(survey.snapshot)
    owners, descriptions = Owners(survey), survey.descriptions or {}
    written, counted_at = (
        Written(survey) if with_written else None,
        time_text(survey.taken_at.timestamp()),
    )

    def row(image: ImageRecord) -> Row:
        owner, found = owners.of(image), descriptions.get(image)
        row: Row = {
            "pool": names[image.fsid, image.pool_id],
            "namespace": image.namespace,
            "name": image.name,
            "size_bytes": image.size_bytes,
            "data_pool": names.get((image.fsid, image.data_pool_id)),
            "in_trash": image.place is not Place.LISTED,
            "fsid": image.fsid,
        }
        if written:
            row["written_bytes"] = written.own(image)
        row |= {
            "kind": owner.kind.value,
            "owner_id": owner.id,
            "project_id": owner.project_id,
            "created_at": time_text(found.created_at if found else None),
            "owner_name": owner.record and owner.record.name,
            "status": owner.record and owner.record.status,
            "counted_at": counted_at,
        }
        if written:
            row["snapshot_bytes"] = written.in_snapshots(image)
            row["snapshots"] = (
                list(_snapshot_rows(found, written.use(image), owners)) if found else []
            )
        return row

    return list(map(row, images))


def _snapshot_rows(image: Description, use: SnapshotUse | None, owners: Owners) -> Iterator[Row]:
    written, own = (use.written_bytes, use.own_bytes) if use else ({}, {})
    for snapshot in image.snapshots:
        record, is_in_du = owners.of_snapshot(snapshot.name), snapshot.kind is SnapshotKind.USER
        yield {
            "name": snapshot.name,
            "written_bytes": written.get(snapshot.id) if is_in_du else None,
            "own_bytes": own.get(snapshot.id),
            "owner_id": record and record.id,
            "owner_name": record and record.name,
            "status": record and record.status,
            "created_at": time_text(snapshot.created_at),
        }


def project_rows(survey: Survey, images: Sequence[ImageRecord], with_written: bool) -> list[Row]:
    return group_rows(survey, images, "project", with_written)


def group_rows(
    survey: Survey, images: Sequence[ImageRecord], by: str, with_written: bool
) -> list[Row]:
    """The most provisioned first. `by` is as for `scan --by`."""
    rows = groups.added_up(survey, images, by, Written(survey) if with_written else None)
    return [row | {"counted_at": time_text(survey.taken_at.timestamp())} for row in rows]


def time_text(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return f"{datetime.fromtimestamp(seconds, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
