"""What is read about images only on request, as it costs two more reads for each."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter, methodcaller
from typing import Any, TypeVar

from capacity_reporter.driver import Details, Session
from capacity_reporter.exception import AccessDenied
from capacity_reporter.watch._description import Description
from capacity_reporter.watch.snapshot import ImageRecord

T = TypeVar("T")
# By fsid, as `Watcher.sessions`.
Sessions = Callable[[str], Sequence[Session]]


def written_bytes(
    sessions: Sessions, images: Iterable[ImageRecord]
) -> dict[ImageRecord, int | None]:
    """As `rbd du` counts for the image itself: whole objects, without its snapshots and parent.

    None for an image that has no valid object map, or has gone. Raises `CephError`.
    """
    found = read_details(sessions, images)
    return {image: details and details.written_bytes for image, details in found.items()}


def read_details(
    sessions: Sessions, images: Iterable[ImageRecord]
) -> dict[ImageRecord, Details | None]:
    return _read_each(sessions, images, "details")


def read_descriptions(
    sessions: Sessions, images: Iterable[ImageRecord]
) -> dict[ImageRecord, Description | None]:
    """None for an image that is gone, damaged or of format 1. Raises `CephError`."""
    return _read_each(sessions, images, "describe")


def with_any_key(sessions: Sequence[Session], read: Callable[[Session], T]) -> T:
    """Each backend's key may be limited to its own pool."""
    for session in sessions[:-1]:
        with contextlib.suppress(AccessDenied):
            return read(session)
    return read(sessions[-1])


def _read_each(
    sessions: Sessions, images: Iterable[ImageRecord], method: str
) -> dict[ImageRecord, Any]:
    found: dict[ImageRecord, Any] = {}
    where = attrgetter("fsid", "pool_id", "namespace")
    for (fsid, pool_id, namespace), group in itertools.groupby(sorted(images, key=where), where):
        together = list(group)
        read = methodcaller(method, pool_id, namespace, [image.id for image in together])
        found.update(zip(together, with_any_key(sessions(fsid), read), strict=True))
    return found
