"""The highest ratio at which the disks stay under nearfull after the worst backfilled loss."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from capacity_reporter.model.layout import Pool
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool
from capacity_reporter.views.forecast.image_sums import ImageSums
from capacity_reporter.views.forecast.rows import RatioWorking
from capacity_reporter.views.losses.aftermath import Amounts
from capacity_reporter.views.losses.room import DiskRoom, steps_until
from capacity_reporter.views.losses.study import Study
from capacity_reporter.views.losses.words import loss_name
from capacity_reporter.views.losses.worst import WORK, Progress, Worst, worst_losses

LEAST_OLD_IMAGES = 10
# Of what is provisioned. A few small old images say nothing of many large new ones.
_LEAST_OLD_PART = 0.05
# In standard deviations, for each end of a range.
_NINE_IN_TEN = 1.28
# Where nothing is provisioned yet, the pools are taken to fill alike. Any size would do.
_NOMINAL_BYTES = 2**40
# The worst loss is looked for with the disks about as full as they will turn out to be.
_ROOM_FOR_A_LOSS = 0.8


class ImageFill(NamedTuple):
    # None if too few images tell.
    part: float | None
    # None if it was given.
    old_image_count: int | None = None
    # How many images of one size would tell as much as those do. A few large ones tell little.
    effective_count: float = math.inf

    @property
    def range(self) -> tuple[float, float]:
        """Wilson's interval, which holds even if each image is either empty or full."""
        part, slack = self.part or 0, _NINE_IN_TEN**2 / self.effective_count
        middle, half = part + slack / 2, math.sqrt(slack * part * (1 - part) + slack**2 / 4)
        return (middle - half) / (1 + slack), (middle + half) / (1 + slack)


def fill_of_old_images(sums: ImageSums, pool_ids: Collection[int]) -> ImageFill:
    """What they have written over what they have provisioned."""
    own = [old for id_, old in sums.old_images.items() if id_ in pool_ids]
    count, size = sum(old.count for old in own), sum(old.size_bytes for old in own)
    written = sum(old.written_bytes for old in own)
    every_size = sum(old.every_size_bytes for old in own)
    tells = count >= LEAST_OLD_IMAGES and size >= _LEAST_OLD_PART * every_size and written
    if not tells:
        return ImageFill(None, count)
    return ImageFill(written / size, count, size**2 / sum(old.squared_sizes for old in own))


class SafeRatios:
    """For the sets of disks of one cluster. Each grows as it is provisioned today."""

    def __init__(self, study: Study, sets: Sequence[DiskRoom], progress: Progress) -> None:
        self._study, self._layout = study, study.report.layout
        self._committed = committed_by_pool(study.report.counts.values())
        self._mix = dict(self._committed)
        for disks in sets:
            if not any(self._committed[pool.id] for pool in disks.pools):
                self._mix |= {pool.id: _NOMINAL_BYTES for pool in disks.pools}
        self._usage = ClusterUsage(self._layout, self._mix)
        # What `Data` must be told is written for the images to be empty.
        self._emptied = {pool.id: -self._in_images(pool) for pool in self._layout.pools}
        self._scales, full = {}, dict[int, float]()
        for disks in sets:
            first = 1 / (self._usage.of(disks.largest).storage_ratio or 1)
            room = self._steps(disks, (), first) if first else 0
            self._scales[disks] = scale = max(0, room) * _ROOM_FOR_A_LOSS
            full |= {pool.id: self._filled(scale)[pool.id] for pool in disks.pools}
        data = study.data_with(full)
        self._worst: Worst = worst_losses(study, progress, data, True, WORK // 2)

    def of(
        self, disks: DiskRoom, fill: float, count: int | None
    ) -> tuple[float, RatioWorking] | None:
        """None if one of the disks has no usable capacity."""
        ratio = self._usage.of(disks.largest).storage_ratio
        if not 0 < ratio < math.inf:
            return None
        found = (self._worst.backfilled.get(pool.id) for pool in disks.pools)
        trial = self._scales[disks] or 1 / ratio
        scales = {loss: self._steps(disks, (loss.name,), trial) for loss, _ in filter(None, found)}
        loss = min(scales, key=scales.__getitem__, default=None)
        scale = max(0.0, min([self._steps(disks, (), trial), *scales.values()]))
        size = sum(self._mix.get(pool.id, 0) for pool in disks.pools)
        is_nominal = not any(self._committed[pool.id] for pool in disks.pools)
        return scale / fill * ratio, RatioWorking(
            loss=loss and loss_name(*loss),
            data_bytes=round(scale * size),
            fill=fill,
            old_image_count=count,
            capacity_bytes=round(size / ratio),
            ratio_now=0.0 if is_nominal else ratio,
        )

    def _steps(self, disks: DiskRoom, without: Sequence[str], trial: float) -> float:
        """The most that the images may hold, as a multiple of what they have provisioned today."""
        after, limit = self._study.after(without), self._layout.nearfull_ratio
        ends = self._emptied, self._filled(trial)
        empty, filled = (self._study.data_with(each).use(after).by_osd for each in ends)
        return trial * steps_until(empty, filled, disks.osds, limit)

    def _filled(self, scale: float) -> Amounts:
        return {id_: less + scale * self._mix.get(id_, 0) for id_, less in self._emptied.items()}

    def _in_images(self, pool: Pool) -> float:
        """Snapshots, and all else that no image's size covers, stay as they are."""
        held = pool.raw_used_bytes / pool.overhead - pool.snapshot_bytes
        return min(max(0.0, held), self._committed[pool.id])
