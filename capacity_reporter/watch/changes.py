"""The volumes of one pool that recently appeared, grew or went.

A scheduler charges a placement until it finds the volume here. Only the id in an image's name is
kept, which makes the log independent of `volume_name_template` and keeps names out of reports.
"""

import re

from capacity_reporter.model.count import Change

MAX_CHANGES = 1000
_VOLUME_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def volume_id_in(image_name: str) -> str | None:
    found = _VOLUME_ID.search(image_name)
    return found[0] if found else None


class ChangeLog:
    def __init__(self, now: float) -> None:
        # Oldest first. Every change seen after `since` is here.
        self.changes: dict[str, Change] = {}
        self.since = now
        # By volume id, the image that its change is of.
        self._images: dict[str, str | None] = {}

    def note(
        self, image_name: str, size_bytes: int, now: float, image_key: str | None = None
    ) -> None:
        if volume_id := volume_id_in(image_name):
            # An import replaces a volume's image, and the old one may be found gone afterwards.
            if not size_bytes and self._images.get(volume_id, image_key) != image_key:
                return
            self._images[volume_id] = image_key
            self.changes.pop(volume_id, None)
            self.changes[volume_id] = Change(size_bytes, now)
            if len(self.changes) > MAX_CHANGES:
                self._forget_oldest()

    def forget_before(self, instant: float) -> None:
        while self.changes and next(iter(self.changes.values())).seen_at < instant:
            self._forget_oldest()

    def _forget_oldest(self) -> None:
        volume_id = next(iter(self.changes))
        self.since = self.changes.pop(volume_id).seen_at
        self._images.pop(volume_id, None)
