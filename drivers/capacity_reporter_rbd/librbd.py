"""An image as librbd itself reads it, for the self-test. It is opened read-only, with no watch."""

import contextlib
from typing import Any

import rbd

from capacity_reporter.model.description import LibrbdReading

# librbd calls back into Python once for each written object.
_MOST_OBJECTS = 2**18


def read(ioctx: Any, image_id: str, is_full: bool) -> LibrbdReading | None:
    """Open an image with librbd, and read its size and, if `is_full`, the rest.

    It is None if the image is gone, is part of an RBD migration, or is more than this librbd can
    open.
    """
    unopenable = (rbd.ImageNotFound, rbd.FunctionNotSupported, rbd.InvalidArgument, rbd.IOError)
    with (
        contextlib.suppress(*unopenable, rbd.ReadOnlyImage),
        rbd.Image(ioctx, image_id=image_id, read_only=True) as image,
    ):
        if image.features() & rbd.RBD_FEATURE_MIGRATING:
            return None
        if not is_full:
            return LibrbdReading(image.size())
        snapshots = tuple((each["id"], each["name"], each["size"]) for each in image.list_snaps())
        parent = (image.parent_id(), image.overlap()) if image.overlap() else ()
        return LibrbdReading(image.size(), parent, snapshots, _written_bytes(image))
    return None


def _written_bytes(image: Any) -> int | None:
    """Only where librbd can tell from the object map, and without a look at each object."""
    invalid = rbd.RBD_FLAG_OBJECT_MAP_INVALID | rbd.RBD_FLAG_FAST_DIFF_INVALID
    has_fast_diff = image.features() & rbd.RBD_FEATURE_FAST_DIFF and not image.flags() & invalid
    if not has_fast_diff or image.stripe_count() > 1 or image.stat()["num_objs"] > _MOST_OBJECTS:
        return None
    lengths: list[int] = []

    def note(_offset: int, length: int, exists: bool) -> None:
        lengths.append(length if exists else 0)

    # librbd 16.2.15 aborts the process on an empty range. Glance makes an image of size 0 for each
    # snapshot of a server that boots from a volume.
    if size := image.size():
        image.diff_iterate(0, size, None, note, include_parent=False, whole_object=True)
    return sum(lengths)
