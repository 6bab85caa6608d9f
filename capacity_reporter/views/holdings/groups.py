"""Images added up by project, kind, volume type or namespace. Each is in exactly one group."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.survey.owners import Owners, check_template
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.usage.pools import pool_names
from capacity_reporter.views.holdings import holders

Group = dict[str, Any]


def added_up(
    survey: Survey, images: Sequence[ImageRecord], by: str, written: Written | None
) -> list[Group]:
    """The most provisioned first."""
    key_of, label = _grouping(survey, by)
    # The group of what has no project or type is there even when it is empty.
    held: dict[Any, list[ImageRecord]] = defaultdict(
        list, {} if by in ("kind", "namespace") else {None: []}
    )
    for image in images:
        held[key_of(image)].append(image)
    keys = sorted(held) if by == "namespace" else held
    return holders._largest_first(label(key) | _totals(held[key], written) for key in keys)


def _grouping(
    survey: Survey, by: str
) -> tuple[Callable[[ImageRecord], Hashable], Callable[[Any], Group]]:
    """The key of an image's group, and the columns that name the group of a key."""
    if by == "namespace":
        pools = pool_names(survey.snapshot)
        return (
            lambda image: (image.fsid, image.pool_id, image.namespace),
            lambda key: {"pool": pools[key[:2]], "namespace": key[2], "fsid": key[0]},
        )
    check_template(survey)
    owners = Owners(survey)
    if by == "kind":
        return lambda image: owners.of(image).kind.value, lambda kind: {"name": kind}
    survey.need(survey.volumes)
    if by == "project":
        names = survey.project_names or {}
        return (
            lambda image: owners.of(image).project_id,
            lambda id_: {"name": id_ and names.get(id_, id_), "project_id": id_},
        )

    def type_of(image: ImageRecord) -> str | None:
        record = owners.of(image).record
        return record.volume_type if isinstance(record, Volume) else None

    return type_of, lambda name: {"name": name}


def _totals(images: Sequence[ImageRecord], written: Written | None) -> Group:
    if written is None:
        return holders._totals(images, None)
    older = [written.in_snapshots(image) for image in images if image.place is Place.LISTED]
    known = sum(filter(None, older))
    trash = (image for image in images if image.place is not Place.LISTED)
    return holders._totals(images, {image: written.own(image) for image in images}) | {
        "snapshot_bytes": None if None in older else known,
        "snapshot_at_least_bytes": known,
        "trash_written_at_least_bytes": sum(map(written.at_least, trash)),
    }
