"""What images and their snapshots have written, by their object maps."""

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.survey.value import Survey


class Written:
    """In whole objects, before replication. None is unknown."""

    def __init__(self, survey: Survey) -> None:
        self._descriptions = survey.need(survey.descriptions)
        self._uses = survey.snapshot_use or {}

    def own(self, image: ImageRecord) -> int | None:
        found = self._descriptions.get(image)
        return found.written_bytes if found else None

    def use(self, image: ImageRecord) -> SnapshotUse | None:
        """None too if a snapshot came or went between the reads of the header and of the maps."""
        found, use = self._descriptions.get(image), self._uses.get(image)
        is_same = found and use and use.written_bytes.keys() == {s.id for s in found.snapshots}
        return use if is_same else None

    def in_snapshots(self, image: ImageRecord) -> int | None:
        """What they hold that the image itself no longer has."""
        if (found := self._descriptions.get(image)) and not found.snapshots:
            return 0
        return use.held_bytes if (use := self.use(image)) else None

    def whole(self, image: ImageRecord) -> int | None:
        if not (found := self._descriptions.get(image)) or found.written_bytes is None:
            return None
        older = self.in_snapshots(image) if found.snapshots else 0
        return None if older is None else found.written_bytes + older

    def at_least(self, image: ImageRecord) -> int:
        """The part of `whole` that is known."""
        return (self.own(image) or 0) + (self.in_snapshots(image) or 0)
