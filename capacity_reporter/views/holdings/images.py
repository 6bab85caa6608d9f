"""Each RBD image, with its owner and its snapshots."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.description import RbdSnapshot, SnapshotKind
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.text import some_of


@dataclass(frozen=True, slots=True, kw_only=True)
class SnapshotRow:
    name: str
    # As `rbd du` has it, and what no other snapshot has, nor the image. None without fast-diff.
    written_bytes: int | None
    own_bytes: int | None
    owner_id: str | None
    owner_name: str | None
    status: str | None
    created_at: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageRow:
    pool: str
    namespace: str
    name: str
    size_bytes: int
    data_pool: str | None
    in_trash: bool
    fsid: str
    # None without a valid object map.
    written_bytes: int | None
    kind: str
    owner_id: str | None
    project_id: str | None
    created_at: datetime | None
    owner_name: str | None
    status: str | None
    counted_at: datetime
    snapshot_bytes: int | None
    snapshots: tuple[SnapshotRow, ...]


def largest(images: Sequence[ImageRecord], limit: int | None = None) -> list[ImageRecord]:
    return heapq.nsmallest(limit or len(images), images, key=lambda i: (-i.size_bytes, i.name))


def most_written(
    survey: Survey, images: Sequence[ImageRecord], limit: int | None
) -> list[ImageRecord]:
    """With their snapshots. What cannot be measured counts as nothing."""
    written = Written(survey)
    return heapq.nsmallest(
        limit or len(images), images, key=lambda i: (-written.at_least(i), i.name)
    )


def project_id(survey: Survey, given: str) -> str:
    """From an id or a name. A project that Keystone has deleted may still hold images."""
    survey.need(survey.volumes)
    names, owners = survey.project_names or {}, survey.owners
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


def image_rows(survey: Survey, images: Iterable[ImageRecord]) -> list[ImageRow]:
    names, owners, written = survey.pool_names, survey.owners, Written(survey)
    descriptions, counted_at = survey.need(survey.descriptions), survey.counted_at

    def snapshot_row(image: ImageRecord, snapshot: RbdSnapshot) -> SnapshotRow:
        use, record = written.use(image), owners.of_snapshot(snapshot.name)
        is_in_du = snapshot.kind is SnapshotKind.USER
        return SnapshotRow(
            name=snapshot.name,
            written_bytes=use.written_bytes.get(snapshot.id) if use and is_in_du else None,
            own_bytes=use.own_bytes.get(snapshot.id) if use else None,
            owner_id=record.id if record else None,
            owner_name=record.name if record else None,
            status=record.status if record else None,
            created_at=_time(snapshot.created_at),
        )

    def row(image: ImageRecord) -> ImageRow:
        owner, found = owners.of(image), descriptions.get(image)
        return ImageRow(
            pool=names[image.pool_key],
            namespace=image.namespace,
            name=image.name,
            size_bytes=image.size_bytes,
            data_pool=names.get(image.data_pool_key),
            in_trash=image.place is not Place.LISTED,
            fsid=image.fsid,
            written_bytes=found.written_bytes if found else None,
            kind=owner.kind.value,
            owner_id=owner.id,
            project_id=owner.project_id,
            created_at=_time(found.created_at if found else None),
            owner_name=owner.record.name if owner.record else None,
            status=owner.record.status if owner.record else None,
            counted_at=counted_at,
            snapshot_bytes=written.in_snapshots(image),
            snapshots=tuple(snapshot_row(image, s) for s in found.snapshots) if found else (),
        )

    return list(map(row, images))


def _time(seconds: int | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, timezone.utc)
