"""What is read about images only on request, as it costs two more reads for each."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from capacity_reporter.driver import Details, Session
from capacity_reporter.exception import AccessDenied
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
    found: dict[ImageRecord, Details | None] = {}
    for _, together in itertools.groupby(sorted(images, key=_namespace), _namespace):
        found |= _read_namespace(sessions, list(together))
    return found


def with_any_key(sessions: Sequence[Session], read: Callable[[Session], T]) -> T:
    """Each backend's key may be limited to its own pool."""
    for session in sessions[:-1]:
        with contextlib.suppress(AccessDenied):
            return read(session)
    return read(sessions[-1])


def _namespace(image: ImageRecord) -> tuple[str, int, str]:
    return image.fsid, image.pool_id, image.namespace


def _read_namespace(
    sessions: Sessions, images: Sequence[ImageRecord]
) -> dict[ImageRecord, Details | None]:
    fsid, pool_id, namespace = _namespace(images[0])
    ids = [image.id for image in images]
    details = with_any_key(sessions(fsid), lambda key: key.details(pool_id, namespace, ids))
    return dict(zip(images, details, strict=True))
