"""The one match of an image to its owner."""

import re
from collections import defaultdict
from collections.abc import Iterable

from capacity_reporter.cloud.records import Volume
from capacity_reporter.driver import Place
from capacity_reporter.watch.snapshot import ImageRecord

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class VolumeImages:
    """The images that are named like a volume, in any pool, and in the trash too."""

    def __init__(self, images: Iterable[ImageRecord], name_template: str) -> None:
        # The whole name must fit, unlike those of backups, `.deleted` parents and Nova's disks.
        before, _, after = name_template.partition("%s")
        pattern = re.compile(f"{re.escape(before)}({UUID.pattern}){re.escape(after)}")
        by_name_id = defaultdict(list)
        for image in images:
            if not image.namespace and (found := pattern.fullmatch(image.name)):
                by_name_id[found[1]].append(image)
        self.by_name_id: dict[str, list[ImageRecord]] = dict(by_name_id)

    def of(self, volume: Volume, place: Place = Place.LISTED) -> list[ImageRecord]:
        """A healthy volume has one that is listed, and none elsewhere."""
        return [image for image in self.by_name_id.get(volume.name_id, ()) if image.place is place]
