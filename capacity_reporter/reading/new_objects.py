"""Whether an image's new objects are written to their end, or only touched here and there."""

import heapq
import random
from collections.abc import Mapping
from operator import methodcaller
from typing import NamedTuple

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.object_map import Objects
from capacity_reporter.watch.details import Sessions, with_any_key

_MOST_IMAGES, _OBJECTS_OF_EACH = 1000, 24


class NewObjects(NamedTuple):
    objects: Objects
    # As a set of `Objects`.
    chosen: int


def full_parts(
    sessions: Sessions, new: Mapping[ImageRecord, NewObjects]
) -> dict[ImageRecord, float]:
    """By a sample, for the images that have the most. No data is read. Raises `CephError`."""
    parts = {}
    for image in heapq.nlargest(_MOST_IMAGES, new, lambda each: new[each].chosen.bit_count()):
        objects, chosen = new[image]
        # Two digits an object, from the last.
        numbers = [n for n, digit in enumerate(f"{chosen:b}"[::-2]) if digit == "1"]
        numbers = random.Random(0).sample(numbers, min(len(numbers), _OBJECTS_OF_EACH))
        own_pool = f"{image.pool_id}." * (image.data_pool_id != image.pool_id)
        names = [f"rbd_data.{own_pool}{image.id}.{number:016x}" for number in numbers]
        read = methodcaller("object_lengths", image.data_pool_id, image.namespace, names)
        lengths = zip(
            numbers, with_any_key(sessions(image.fsid), read) if names else (), strict=True
        )
        # librbd marks an object before it writes it.
        if are_full := [size >= objects.bytes_in(1 << 2 * n) for n, size in lengths if size]:
            parts[image] = sum(are_full) / len(are_full)
    return parts
