"""Who holds the space: images added up by project or by namespace, the largest first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from capacity_reporter.cloud.records import Volume
from capacity_reporter.driver import Place
from capacity_reporter.planning.audit import check_name_template
from capacity_reporter.survey._owners import VolumeImages
from capacity_reporter.text import human_bytes
from capacity_reporter.watch.snapshot import ImageRecord, PoolKey

Group = dict[str, Any]
Written = Mapping[ImageRecord, int | None]
NO_PROJECT = (
    "RBD images that OpenStack does not list, such as orphans, leftovers and most of the trash."
)


def by_project(
    images: Sequence[ImageRecord],
    volumes: Sequence[Volume],
    name_template: str,
    project_names: Mapping[str, str],
    written: Written | None = None,
) -> list[Group]:
    """By the volumes alone. Kept for programs that call it: `api.projects` knows every owner."""
    named = VolumeImages(images, name_template)
    owners = {image: volume.project_id for volume in volumes for image in named.of(volume)}
    held: dict[str | None, list[ImageRecord]] = defaultdict(list, {None: []})
    for image in images:
        held[owners.get(image) or None].append(image)
    if len(held) == 1:
        check_name_template(images, volumes, name_template)
    return _largest_first(
        {"name": id_ and project_names.get(id_, id_), "project_id": id_, **_totals(own, written)}
        for id_, own in held.items()
    )


def by_namespace(
    images: Iterable[ImageRecord], pool_names: Mapping[PoolKey, str], written: Written | None = None
) -> list[Group]:
    """Kept for programs that call it."""
    held = defaultdict(list)
    for image in images:
        held[image.fsid, image.pool_id, image.namespace].append(image)
    return _largest_first(
        {"pool": pool_names[fsid, id_], "namespace": name, "fsid": fsid, **_totals(own, written)}
        for (fsid, id_, name), own in sorted(held.items())
    )


def written_text(group: Mapping[str, Any]) -> str:
    sign = ">=" if group["unmeasured_image_count"] else ""
    return sign + human_bytes(group["written_at_least_bytes"])


def _largest_first(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: (-group["provisioned_bytes"], group.get("name") or ""))


def _totals(images: Sequence[ImageRecord], written: Written | None) -> dict[str, int | None]:
    listed = [image for image in images if image.place is Place.LISTED]
    totals: dict[str, int | None] = {
        "image_count": len(listed),
        "provisioned_bytes": sum(image.size_bytes for image in listed),
        "trash_bytes": sum(i.size_bytes for i in images if i.place is not Place.LISTED),
    }
    if written is None:
        return totals
    known = [size for image in listed if (size := written[image]) is not None]
    return totals | {
        "written_bytes": sum(known) if len(known) == len(listed) else None,
        "written_at_least_bytes": sum(known),
        "unmeasured_image_count": len(listed) - len(known),
    }
