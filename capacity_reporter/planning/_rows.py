"""A survey's pools, images and their sums, under the names that JSON and CSV have."""

import heapq
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from capacity_reporter.driver import Place
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning import holders
from capacity_reporter.summary import pool_names, pool_summaries
from capacity_reporter.survey._value import Survey
from capacity_reporter.text import some_of
from capacity_reporter.watch.snapshot import ImageRecord, PoolKey

Row = dict[str, Any]
_POOLS_SUGGESTED = 20


def pool_rows(survey: Survey, names: Collection[str] = (), ratio: float = 1.0) -> list[Row]:
    """Those of these names, or else all that may hold images."""
    pools = [
        pool
        for report in survey.reports.values()
        for pool in pool_summaries(report, target_ratio=ratio, walks=survey.walks)
    ]
    known = [pool["name"] for pool in pools]
    if unknown := [name for name in names if name not in known]:
        choices = some_of(known, _POOLS_SUGGESTED) or "(there is none)"
        raise ConfigurationError(f"no pool is named {unknown[0]}; give one of: {choices}")
    return [pool for pool in pools if not names or pool["name"] in names]


def images_in(
    survey: Survey, pools: Collection[str] = (), by_data: bool = False
) -> list[ImageRecord]:
    """Those that these pools list and, `by_data`, also those whose data goes to them."""
    images = survey.need(survey.images)
    if not pools:
        return list(images)
    shown = {key for key, name in pool_names(survey.snapshot).items() if name in pools}
    return [
        image
        for image in images
        if (image.fsid, image.pool_id) in shown
        or (by_data and (image.fsid, image.data_pool_id) in shown)
    ]


def largest(images: Sequence[ImageRecord], limit: int | None = None) -> list[ImageRecord]:
    return heapq.nsmallest(limit or len(images), images, key=lambda i: (-i.size_bytes, i.name))


def image_rows(survey: Survey, images: Iterable[ImageRecord], with_written: bool) -> list[Row]:
    names: dict[PoolKey, str] = pool_names(survey.snapshot)
    written = written_of(survey) if with_written else None

    def row(image: ImageRecord) -> Row:
        own = {
            "pool": names[image.fsid, image.pool_id],
            "namespace": image.namespace,
            "name": image.name,
            "size_bytes": image.size_bytes,
            "data_pool": names.get((image.fsid, image.data_pool_id)),
            "in_trash": image.place is not Place.LISTED,
            "fsid": image.fsid,
        }
        return own if written is None else own | {"written_bytes": written[image]}

    return list(map(row, images))


def project_rows(survey: Survey, images: Sequence[ImageRecord], with_written: bool) -> list[Row]:
    volumes, names = survey.need(survey.volumes), survey.project_names or {}
    written = written_of(survey) if with_written else None
    return holders.by_project(images, volumes, survey.configuration.name_template, names, written)


def namespace_rows(survey: Survey, images: Sequence[ImageRecord], with_written: bool) -> list[Row]:
    written = written_of(survey) if with_written else None
    return holders.by_namespace(images, pool_names(survey.snapshot), written)


def written_of(survey: Survey) -> holders.Written:
    described = survey.need(survey.descriptions).items()
    return {image: found.written_bytes if found else None for image, found in described}
