"""What each image has gained between two readings, held against what Ceph has allocated.

An object map counts an object in full, so scattered writes of 4 KiB look a thousand times as
large as they are. Where a sample has shown how many new objects are full, only those count. All
other growth is scaled down if Ceph has allocated much less.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.model.closeup import Closeup
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import Written

# Ceph's statistics lag, so the maps may be ahead of them by this much.
_TOLERATED = 1.5


class _Mark(NamedTuple):
    # The first two are None where they are unknown.
    own_bytes: int | None
    snapshot_bytes: int | None
    data_pool_id: int
    project_id: str | None


@dataclass(frozen=True)
class Marks:
    """The little that is kept of the earlier reading."""

    taken_at: datetime
    # Before replication.
    allocated_bytes: Mapping[PoolKey, float]
    # For each pool that was counted, by namespace and image id.
    images: Mapping[PoolKey, Mapping[tuple[str, str], _Mark]]

    @classmethod
    def of(cls, survey: Survey) -> "Marks":
        """Of a survey that lacks the descriptions, it has only the pools."""
        images: dict[PoolKey, dict[tuple[str, str], _Mark]] = {}
        if survey.descriptions is not None:
            images = {(fsid, id_): {} for fsid, r in survey.reports.items() for id_ in r.counts}
            written, has_owners = Written(survey), survey.volumes is not None
            for image in survey.need(survey.images):
                images[image.pool_key][image.namespace, image.id] = _Mark(
                    written.own(image),
                    written.in_snapshots(image),
                    image.data_pool_id,
                    survey.owners.of(image).project_id if has_owners else None,
                )
        return cls(survey.taken_at, allocated_bytes(survey), images)


def allocated_bytes(survey: Survey) -> dict[PoolKey, float]:
    return {
        (fsid, pool.id): pool.raw_used_bytes / pool.overhead
        for fsid, report in survey.reports.items()
        for pool in report.layout.pools
    }


@dataclass(slots=True)
class Change:
    # None for one that is gone.
    image: ImageRecord | None
    data_pool: PoolKey
    project_id: str | None
    # By the object maps, with the snapshots.
    mapped_bytes: int
    # The parts of that which are known to be real, and which may be far less.
    sure_bytes: float
    doubtful_bytes: float
    seconds: float

    @property
    def grown_bytes(self) -> int:
        return round(self.sure_bytes + self.doubtful_bytes)


class Changes:
    def __init__(
        self, earlier: Marks, survey: Survey, closeups: Mapping[ImageRecord, Closeup]
    ) -> None:
        self._earlier, self._survey, self._closeups = earlier, survey, closeups
        self.seconds = (survey.taken_at - earlier.taken_at).total_seconds()
        clusters = {fsid for fsid, _ in earlier.allocated_bytes} & survey.reports.keys()
        now, before = allocated_bytes(survey), earlier.allocated_bytes
        # By Ceph's own figures.
        self.of_pools = {k: now[k] - before.get(k, 0) for k in now if k[0] in clusters}
        self.unmeasured_count = 0
        self.of_images = list(self._of_images()) if survey.descriptions is not None else []
        # The pools whose object maps showed far more than Ceph has allocated.
        self.overstated = set(self._scale_down())

    def _of_images(self) -> Iterator[Change]:
        survey, earlier, written = self._survey, self._earlier, Written(self._survey)
        counted = {(fsid, id_) for fsid, each in survey.reports.items() for id_ in each.counts}
        # All the images of a new pool are new.
        gone = {
            key: dict(earlier.images.get(key, {}))
            for key in counted & self.of_pools.keys()
            if key in earlier.images or (earlier.images and key not in earlier.allocated_bytes)
        }
        for image in survey.need(survey.images):
            if (marks := gone.get(image.pool_key)) is None:
                continue
            own, older, *_ = marks.pop((image.namespace, image.id), (0, 0))
            now_own, now_older = written.own(image), written.in_snapshots(image)
            if own is None or now_own is None:
                self.unmeasured_count += 1
            elif (now_own, now_older) != (own, older):
                in_snapshots = 0 if older is None or now_older is None else now_older - older
                yield self._change(image, now_own - own, in_snapshots)
        for (fsid, _), marks in gone.items():
            for mark in marks.values():
                if size := -(mark.own_bytes or 0) - (mark.snapshot_bytes or 0):
                    pool = fsid, mark.data_pool_id
                    yield Change(None, pool, mark.project_id, size, size, 0, self.seconds)

    def _change(self, image: ImageRecord, own: int, in_snapshots: int) -> Change:
        seconds, full_part = self._closeups.get(image, Closeup())
        # What the image gives up to a snapshot has not left the disks.
        kept = max(0, min(-own, in_snapshots))
        own, in_snapshots = own + kept, in_snapshots - kept
        sure: float = min(0, own) + min(0, in_snapshots)
        doubtful = max(0, in_snapshots)
        if full_part is None:
            doubtful += max(0, own)
        else:
            sure += max(0, own) * full_part
        project_id = self._survey.owners.of(image).project_id
        pool = image.data_pool_key
        return Change(
            image, pool, project_id, own + in_snapshots, sure, doubtful, seconds or self.seconds
        )

    def _scale_down(self) -> Iterator[PoolKey]:
        left, doubtful = Counter[PoolKey](), Counter[PoolKey]()
        for change in self.of_images:
            left[change.data_pool] -= round(change.sure_bytes)
            doubtful[change.data_pool] += round(change.doubtful_bytes)
        parts = {
            key: room / size
            for key, size in doubtful.items()
            if size > _TOLERATED * (room := max(0, left[key] + self.of_pools.get(key, 0)))
        }
        for change in self.of_images:
            change.doubtful_bytes *= parts.get(change.data_pool, 1)
        yield from parts
