"""The little that a forecast needs of a cluster's images, from one pass over them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from capacity_reporter.model.census import Place
from capacity_reporter.survey.value import Part, Survey

OLD = timedelta(days=90)


@dataclass(slots=True)
class Holding:
    provisioned_bytes: int = 0
    # An image with no valid object map counts as empty.
    written_bytes: int = 0


@dataclass(slots=True)
class OldImages:
    """Those that are listed, over `OLD`, and have a valid object map."""

    count: int = 0
    size_bytes: int = 0
    written_bytes: int = 0
    # That of all listed images, of any age.
    every_size_bytes: int = 0
    squared_sizes: float = 0.0

    def add(self, size_bytes: int, written_bytes: int) -> None:
        self.count += 1
        self.size_bytes += size_bytes
        self.squared_sizes += float(size_bytes) ** 2
        self.written_bytes += min(written_bytes, size_bytes)


# By project id, and then by the id of the pool that has the data.
Holdings = dict[str, dict[int, Holding]]


@dataclass(frozen=True)
class ImageSums:
    # None if the survey has no owners. The second has only the images that are over `OLD`.
    holdings: Holdings | None
    old_holdings: Holdings
    # By the id of the pool that has the data.
    old_images: dict[int, OldImages]


def image_sums(survey: Survey, fsid: str) -> ImageSums:
    has_owners = survey.has([Part.IMAGES, Part.DESCRIPTIONS, Part.VOLUMES])
    born_by, descriptions = (survey.taken_at - OLD).timestamp(), survey.descriptions or {}
    every: Holdings = defaultdict(lambda: defaultdict(Holding))
    older: Holdings = defaultdict(lambda: defaultdict(Holding))
    old_images: dict[int, OldImages] = defaultdict(OldImages)
    for image in survey.images or ():
        if image.fsid != fsid:
            continue
        found = descriptions.get(image)
        born_at, written = (found.created_at or 0, found.written_bytes) if found else (0, None)
        if image.place is Place.LISTED:
            old = old_images[image.data_pool_id]
            old.every_size_bytes += image.size_bytes
            if found and written is not None and 0 < born_at <= born_by:
                old.add(found.size_bytes, written)
        if has_owners and (project_id := survey.owners.of(image).project_id):
            for holdings in (every, older) if born_at <= born_by else (every,):
                holding = holdings[project_id][image.data_pool_id]
                holding.provisioned_bytes += image.size_bytes
                holding.written_bytes += written or 0
    return ImageSums(dict(every) if has_owners else None, dict(older), dict(old_images))
