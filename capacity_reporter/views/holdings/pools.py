"""A survey's pools, and the images in them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.value import Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.text import some_of
from capacity_reporter.usage.pools import PoolRow, pool_rows_of

_POOLS_SUGGESTED = 20


@dataclass(frozen=True, kw_only=True)
class PoolTotal:
    """What the images have written to a pool, beside Ceph's own total."""

    pool: str
    fsid: str
    images_bytes: int
    unmeasured_image_count: int
    allocated_bytes: int
    difference_bytes: int


def pool_rows(survey: Survey, names: Collection[str] = (), ratio: float = 1.0) -> list[PoolRow]:
    """Those of these names, or else all that may hold images."""
    check_pools(survey, names)
    return [
        pool
        for report in survey.reports.values()
        for pool in pool_rows_of(report, target_ratio=ratio, walks=survey.walks)
        if not names or pool.name in names
    ]


def check_pools(survey: Survey, names: Collection[str]) -> None:
    layouts = (report.layout for report in survey.reports.values())
    known = [pool.name for layout in layouts for pool in layout.pools if pool.may_hold_images]
    if unknown := [name for name in names if name not in known]:
        choices = some_of(known, _POOLS_SUGGESTED) or "(there is none)"
        raise ConfigurationError(f"no pool is named {unknown[0]}; give one of: {choices}")


def images_in(
    survey: Survey, pools: Collection[str] = (), by_data: bool = False
) -> list[ImageRecord]:
    """Those that these pools list and, `by_data`, also those whose data goes to them."""
    images = survey.need(survey.images)
    if not pools:
        return list(images)
    check_pools(survey, pools)
    shown = {key for key, name in survey.pool_names.items() if name in pools}
    return [i for i in images if i.pool_key in shown or (by_data and i.data_pool_key in shown)]


def pool_totals(survey: Survey, pools: Iterable[PoolRow]) -> list[PoolTotal]:
    """For those that were counted."""
    written, held = Written(survey), defaultdict(list)
    for image in survey.need(survey.images):
        held[image.data_pool_key].append(image)

    def total(pool: PoolRow) -> PoolTotal:
        images = held[pool.fsid, pool.id]
        ours = sum(map(written.at_least, images))
        # Not `stored_bytes`, which counts what snapshots share once for each of them.
        allocated = round(pool.raw_used_bytes / pool.overhead)
        return PoolTotal(
            pool=pool.name,
            fsid=pool.fsid,
            images_bytes=ours,
            unmeasured_image_count=sum(written.whole(image) is None for image in images),
            allocated_bytes=allocated,
            difference_bytes=ours - allocated,
        )

    return [total(pool) for pool in pools if pool.image_count is not None]
