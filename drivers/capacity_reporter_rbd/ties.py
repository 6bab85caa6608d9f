"""Asking librbd who has an image open, and what was cloned from it.

Only Ceph can say that a snapshot has no clone: one may be in a pool that we do not count or may not
read, or be the hidden source of a migration. An image that is opened read-only is not watched.
"""

from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import rbd

from capacity_reporter.model.description import Clone, Ties
from capacity_reporter_rbd import omap

# Opening an image is a dozen requests, one after another.
_THREADS = 8


def read_ties(ioctx: Any, snapshot_ids: Mapping[str, Collection[int]]) -> list[Ties | None]:
    trashed = omap.look_up(ioctx, "rbd_trash", "id_", list(snapshot_ids))

    def read(image_id: str) -> Ties | None:
        try:
            with rbd.Image(ioctx, image_id=image_id, read_only=True) as image:
                name, is_watched = image.get_name(), any(image.watchers_list())
                clones = {id_: _clones(image, id_) for id_ in snapshot_ids[image_id]}
        except (rbd.Timeout, rbd.PermissionError, rbd.ConnectionShutdown):
            raise
        except (rbd.Error, UnicodeDecodeError):
            return None
        return Ties(name, image_id in trashed, is_watched, clones)

    threads = ThreadPoolExecutor(_THREADS)
    try:
        return list(threads.map(read, snapshot_ids))
    finally:
        threads.shutdown(cancel_futures=True)


def _clones(image: Any, snapshot_id: int) -> tuple[Clone, ...] | None:
    """Raises if the snapshot is gone, since the image is then not as it was."""
    image.set_snap_by_id(snapshot_id)
    try:
        return tuple(
            Clone(each["pool"], each["pool_namespace"], each["image"], each["id"])
            for each in image.list_children2()
        )
    except (rbd.Timeout, rbd.ConnectionShutdown):
        raise
    except (rbd.Error, UnicodeDecodeError):
        return None
