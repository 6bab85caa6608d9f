"""What is read about images only on request, as it costs two more reads for each."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter, methodcaller
from typing import Any, TypeVar

from capacity_reporter.exception import AccessDenied
from capacity_reporter.model.census import ImageRecord, Place, PoolKey
from capacity_reporter.model.description import Description, Ties
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.watch.driver import Session, Unreadable

T = TypeVar("T")
# By fsid, as `Watcher.sessions`.
Sessions = Callable[[str], Sequence[Session]]
_READS_IN_FLIGHT = 64


def read_descriptions(
    sessions: Sessions, images: Iterable[ImageRecord]
) -> dict[ImageRecord, Description | None]:
    """Read what each image's header and object map say. Raises `CephError`.

    It is None for an image that is gone, damaged or of format 1.
    """
    return _read_each(sessions, images, "describe")


def read_snapshot_use(
    sessions: Sessions, images: Iterable[ImageRecord]
) -> dict[ImageRecord, SnapshotUse | None]:
    """Read what each image's snapshots hold, at one read for each. Raises `CephError`."""
    return _read_each(sessions, images, "snapshot_use")


def read_ties(
    sessions: Sessions, snapshot_ids: Mapping[ImageRecord, Collection[int]]
) -> dict[ImageRecord, Ties | None]:
    """Ask whether each image is open, and what was cloned from those of its snapshots.

    It opens each image, read-only. Raises `CephError`.
    """
    return _read_each(
        sessions, snapshot_ids, "ties", lambda images: {i.id: snapshot_ids[i] for i in images}
    )


def find_images(
    sessions: Sessions, pools: Iterable[PoolKey], names: Sequence[str]
) -> list[ImageRecord]:
    """The images of those names that the pools' default namespaces list now."""

    def find(session: Session, pool_id: int) -> list[ImageRecord]:
        if not (ids := session.image_ids(pool_id, names)):
            return []
        with session.open_pool(pool_id) as reader:
            headers = list(reader.headers("", list(ids.values()), _READS_IN_FLIGHT))
        found = []
        for (name, id_), header in zip(ids.items(), headers, strict=True):
            # librbd lists an image before it writes the header, and its name is taken by then.
            size, data_pool = (0, None) if isinstance(header, Unreadable) else header
            data_pool = pool_id if data_pool is None else data_pool
            found.append(
                ImageRecord(session.fsid, pool_id, "", id_, name, size, data_pool, Place.LISTED)
            )
        return found

    return [
        image
        for fsid, pool_id in pools
        for image in with_any_key(sessions(fsid), functools.partial(find, pool_id=pool_id))
    ]


def locate(sessions: Sessions, image: ImageRecord) -> tuple[str, Place] | None:
    """An image's name and place now. None if it has been removed."""

    def look(session: Session) -> tuple[str, Place] | None:
        with session.open_pool(image.pool_id) as reader:
            pages = reader.entries_between(image.namespace, image.id[:-1], image.id, 1)
            return {id_: (name, place) for page in pages for id_, name, place in page}.get(image.id)

    return with_any_key(sessions(image.fsid), look)


def with_any_key(sessions: Sequence[Session], read: Callable[[Session], T]) -> T:
    """Try a read with each login in turn, until one is not denied.

    Each backend's key may be limited to its own pool.
    """
    for session in sessions[:-1]:
        with contextlib.suppress(AccessDenied):
            return read(session)
    return read(sessions[-1])


def _ids(images: Sequence[ImageRecord]) -> list[str]:
    return [image.id for image in images]


def _read_each(
    sessions: Sessions,
    images: Iterable[ImageRecord],
    method: str,
    request: Callable[[Sequence[ImageRecord]], object] = _ids,
) -> dict[ImageRecord, Any]:
    found: dict[ImageRecord, Any] = {}
    where = attrgetter("fsid", "pool_id", "namespace")
    for (fsid, pool_id, namespace), group in itertools.groupby(sorted(images, key=where), where):
        together = list(group)
        read = methodcaller(method, pool_id, namespace, request(together))
        found.update(zip(together, with_any_key(sessions(fsid), read), strict=True))
    return found
