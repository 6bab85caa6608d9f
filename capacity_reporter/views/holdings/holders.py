"""Who holds the space: images added up by project or by namespace, the largest first."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.text import human_bytes

Group = dict[str, Any]
Written = Mapping[ImageRecord, int | None]
NO_PROJECT = (
    "RBD images that OpenStack does not list, such as orphans, leftovers and most of the trash."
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
