"""What images and their snapshots have written, by their object maps."""

from collections import Counter

from capacity_reporter.model.census import ImageRecord, PoolKey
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


def densities(survey: Survey) -> dict[PoolKey, float]:
    """For each pool, what Ceph has allocated for a byte in its images' object maps.

    A map counts an object in full, however little of it is written or however well it compresses.
    """
    in_maps: Counter[PoolKey] = Counter()
    for image, found in (survey.descriptions or {}).items():
        if found and found.written_bytes:
            in_maps[image.fsid, image.data_pool_id] += found.written_bytes
    return {
        key: min(1, pool.raw_used_bytes / pool.overhead * live / in_maps[key])
        for fsid, report in survey.reports.items()
        for pool in report.layout.pools
        if in_maps[key := (fsid, pool.id)]
        for live in [max(0, 1 - pool.snapshot_bytes / (pool.stored_bytes or 1))]
    }
