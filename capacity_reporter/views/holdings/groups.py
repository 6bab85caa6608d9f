"""Images added up by project, kind, volume type or namespace. Each is in exactly one group."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeVar

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.survey.owners import check_template
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.text import human_bytes

Key = TypeVar("Key", bound=Hashable)
NO_PROJECT = (
    "RBD images that OpenStack does not list, such as orphans, leftovers and most of the trash."
)


@dataclass(frozen=True, kw_only=True)
class Totals:
    image_count: int
    provisioned_bytes: int
    trash_bytes: int
    # None if an image has no valid object map.
    written_bytes: int | None
    written_at_least_bytes: int
    unmeasured_image_count: int
    snapshot_bytes: int | None
    snapshot_at_least_bytes: int
    trash_written_at_least_bytes: int
    counted_at: datetime


@dataclass(frozen=True, kw_only=True)
class GroupRow(Totals):
    # None in the one row for the images that are in no group.
    name: str | None


@dataclass(frozen=True, kw_only=True)
class ProjectRow(GroupRow):
    project_id: str | None
    # Cinder's `gigabytes`, and what is left of it. Both are None if it has no limit, or is unknown.
    quota_bytes: int | None
    unspent_quota_bytes: int | None
    # None if that is unknown.
    has_quota_limit: bool | None


@dataclass(frozen=True, kw_only=True)
class NamespaceRow(Totals):
    pool: str
    namespace: str
    fsid: str


def project_rows(survey: Survey, images: Sequence[ImageRecord]) -> list[ProjectRow]:
    """The most provisioned first, as in each of these."""
    survey.need(survey.volumes)
    check_template(survey)
    names, owners = survey.project_names or {}, survey.owners
    groups = _added_up(survey, images, lambda image: owners.of(image).project_id, [None])
    rows = (
        ProjectRow(
            name=id_ and names.get(id_, id_),
            project_id=id_,
            quota_bytes=quota.limit_bytes if quota else None,
            unspent_quota_bytes=quota.unspent_bytes() if quota else None,
            has_quota_limit=quota.limit_bytes is not None if quota else None,
            **totals,
        )
        for id_, totals in groups
        for quota in [(survey.quotas or {}).get(id_ or "")]
    )
    return sorted(rows, key=_largest_first)


def group_rows(
    survey: Survey, images: Sequence[ImageRecord], by: Literal["kind", "volume-type"]
) -> list[GroupRow]:
    def name_of(image: ImageRecord) -> str | None:
        kind, record = survey.owners.of(image)
        if by == "kind":
            return kind.value
        return record.volume_type if isinstance(record, Volume) else None

    check_template(survey)
    if by == "volume-type":
        survey.need(survey.volumes)
    groups = _added_up(survey, images, name_of, [] if by == "kind" else [None])
    return sorted((GroupRow(name=name, **totals) for name, totals in groups), key=_largest_first)


def namespace_rows(survey: Survey, images: Sequence[ImageRecord]) -> list[NamespaceRow]:
    groups = _added_up(survey, images, lambda image: (image.pool_key, image.namespace), [])
    rows = (
        NamespaceRow(pool=survey.pool_names[pool], namespace=namespace, fsid=pool[0], **totals)
        for (pool, namespace), totals in sorted(groups, key=lambda group: group[0])
    )
    return sorted(rows, key=lambda row: -row.provisioned_bytes)


def written_text(group: Totals) -> str:
    return ">=" * bool(group.unmeasured_image_count) + human_bytes(group.written_at_least_bytes)


def _largest_first(row: GroupRow) -> tuple[int, str]:
    return -row.provisioned_bytes, row.name or ""


def _added_up(
    survey: Survey,
    images: Sequence[ImageRecord],
    key_of: Callable[[ImageRecord], Key],
    even_if_empty: Iterable[Key],
) -> Iterator[tuple[Key, dict[str, Any]]]:
    """Each group's key, and the fields of its `Totals`."""
    held: dict[Key, list[ImageRecord]] = defaultdict(list, {key: [] for key in even_if_empty})
    for image in images:
        held[key_of(image)].append(image)
    written = Written(survey)
    for key, members in held.items():
        listed = [image for image in members if image.place is Place.LISTED]
        trash = [image for image in members if image.place is not Place.LISTED]
        own, older = list(map(written.own, listed)), list(map(written.in_snapshots, listed))
        own_bytes, older_bytes = sum(filter(None, own)), sum(filter(None, older))
        totals = Totals(
            image_count=len(listed),
            provisioned_bytes=sum(image.size_bytes for image in listed),
            trash_bytes=sum(image.size_bytes for image in trash),
            written_bytes=None if None in own else own_bytes,
            written_at_least_bytes=own_bytes,
            unmeasured_image_count=own.count(None),
            snapshot_bytes=None if None in older else older_bytes,
            snapshot_at_least_bytes=older_bytes,
            trash_written_at_least_bytes=sum(map(written.at_least, trash)),
            counted_at=survey.counted_at,
        )
        yield key, vars(totals)
