"""Reading the object maps of images' snapshots. No image is opened."""

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter.model.description import RbdSnapshot
from capacity_reporter.model.object_map import ObjectMap, Objects, SnapshotUse, snapshot_use
from capacity_reporter_rbd import header, omap
from capacity_reporter_rbd.details import raise_for_the_pool
from capacity_reporter_rbd.objects import read_each

_IN_FLIGHT = 64
_IMAGES_AT_ONCE = 512
# For each snapshot, and then for the image itself: the name of its map, and what that covers.
_Series = list[tuple[RbdSnapshot | None, str, Objects]]


def read_snapshot_use(ioctx: Any, image_ids: Sequence[str]) -> Iterator[SnapshotUse | None]:
    for start in range(0, len(image_ids), _IMAGES_AT_ONCE):
        ids = image_ids[start : start + _IMAGES_AT_ONCE]
        headers = list(omap.read_whole(ioctx, (f"rbd_header.{id_}" for id_ in ids), _IN_FLIGHT))
        all_series = list(map(_series, ids, headers))
        wanted = ((name, each.map_length) for series in all_series for _, name, each in series)
        with contextlib.closing(read_each(ioctx, wanted)) as maps:
            for series in all_series:
                own = zip(series, itertools.islice(maps, len(series)), strict=True)
                decoded = ((s, ObjectMap.decode(data, objects)) for (s, _, objects), data in own)
                valid = [(snapshot, found) for snapshot, found in decoded if found]
                yield snapshot_use(valid) if series and len(valid) == len(series) else None


def _series(image_id: str, values: omap.Values | int) -> _Series:
    """Empty unless every one of them has a valid fast-diff."""
    if isinstance(values, int):
        raise_for_the_pool(values)
        return []
    try:
        snapshots, own = header.snapshots(values), header.objects(values)
    except (LookupError, struct.error):
        return []
    if not (header.has_fast_diff(values) and all(each.has_valid_map for each in snapshots)):
        return []
    name = f"rbd_object_map.{image_id}"
    series: _Series = [
        (each, f"{name}.{each.id:016x}", header.objects(values, each.size_bytes))
        for each in snapshots
    ]
    series.append((None, name, own))
    return series if all(objects.map_length for _, _, objects in series) else []
