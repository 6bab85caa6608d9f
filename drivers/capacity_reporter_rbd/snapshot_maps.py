"""Reading the object maps of images' snapshots. No image is opened."""

import contextlib
import itertools
import struct
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from capacity_reporter.model.description import RbdSnapshot
from capacity_reporter.model.object_map import ObjectMap, Objects, SnapshotUse, snapshot_use
from capacity_reporter_rbd import header, omap
from capacity_reporter_rbd.details import raise_for_the_pool

_IN_FLIGHT = 64
_IMAGES_AT_ONCE = 512
# For each snapshot, and then for the image itself: the name of its map, and what that covers.
_Series = list[tuple[RbdSnapshot | None, str, Objects]]


def read_snapshot_use(ioctx: Any, image_ids: Sequence[str]) -> Iterator[SnapshotUse | None]:
    for start in range(0, len(image_ids), _IMAGES_AT_ONCE):
        ids = image_ids[start : start + _IMAGES_AT_ONCE]
        headers = list(omap.read_whole(ioctx, (f"rbd_header.{id_}" for id_ in ids), _IN_FLIGHT))
        all_series = list(map(_series, ids, headers))
        wanted = ((name, objects) for series in all_series for _, name, objects in series)
        with contextlib.closing(_read_maps(ioctx, wanted)) as maps:
            for series in all_series:
                own = zip(series, itertools.islice(maps, len(series)), strict=True)
                valid = [(snapshot, found) for (snapshot, _, _), found in own if found]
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


def _read_maps(
    ioctx: Any, wanted: Iterable[tuple[str, Objects]]
) -> Generator[ObjectMap | None, None, None]:
    def start(name: str, objects: Objects) -> tuple[Any, list[bytes], Objects]:
        into: list[bytes] = []
        read = ioctx.aio_read(name, objects.map_length, 0, lambda _, data: into.append(data))
        return read, into, objects

    def finish(read: Any, into: list[bytes], objects: Objects) -> ObjectMap | None:
        read.wait_for_complete_and_cb()
        raise_for_the_pool(-(length := read.get_return_value()))
        # For an empty object, the bindings hand over a whole buffer that nothing was read into.
        return ObjectMap.decode(into[0], objects) if length > 0 else None

    in_flight: deque[tuple[Any, list[bytes], Objects]] = deque()
    try:
        for name, objects in wanted:
            if len(in_flight) >= _IN_FLIGHT:
                yield finish(*in_flight.popleft())
            in_flight.append(start(name, objects))
        while in_flight:
            yield finish(*in_flight.popleft())
    finally:
        # No read may be dropped before it has ended.
        for read, _, _ in in_flight:
            read.wait_for_complete_and_cb()
