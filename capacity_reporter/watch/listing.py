"""Which ids of a large namespace to list, since listing all for each change costs too much.

Ceph says that a directory has changed, but not where. A rolling listing goes round all of it
slowly, and small windows are listed at once where new images are likely to be.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Iterator

from capacity_reporter.watch.images import ImageTable

# Up to this many images, a namespace that has changed is listed whole.
WHOLE_LISTING_IMAGES = 12_000
# About 150 kB a second, and one round of 100,000 images in under a minute.
ROLLING_IMAGES_PER_SECOND = 2100
# So that a range, with a few new images in it, is one page of the listing.
_RANGE_IMAGES = 1000
_WINDOW_IMAGES_EACH_SIDE = 128
_RECENT_IDS = 4

# The ids after the first, up to and with the second. None is the end of the namespace.
Range = tuple[str, str | None]


def listing_seconds(images: int) -> float:
    """The stated bound: how soon a create or a delete shows among this many images."""
    return 5 if images <= WHOLE_LISTING_IMAGES else max(60, images * 600 / 1_000_000)


class RollingListing:
    """Lists one large namespace once round, a few ranges of ids at each check.

    When it ends, the namespace is known as of `version`, or later.
    """

    def __init__(
        self, table: ImageTable, namespace: str, version: Hashable, now: float, whole_as_of: float
    ) -> None:
        self._table, self._namespace = table, namespace
        self.version, self.started_at = version, now
        # Every create and delete before this time is known already.
        self.whole_as_of = whole_as_of
        self._cursor: str | None = ""
        self._credit = 0.0

    @property
    def has_ended(self) -> bool:
        return self._cursor is None

    def ranges(self, images: float) -> Iterator[Range]:
        """Yield the next ranges to list, for about that many known images.

        A range counts as listed once the next is asked for.
        """
        self._credit += images
        while self._cursor is not None and self._credit >= _RANGE_IMAGES:
            until = self._table.id_near(self._namespace, self._cursor, _RANGE_IMAGES)
            yield self._cursor, until
            self._cursor, self._credit = until, self._credit - _RANGE_IMAGES


class LikelyPlaces:
    """Picks the ranges of ids in which a new image is likely to be.

    An image's id starts with its creator's instance id, and those count upwards. So a new image is
    mostly next to the last new one, or to where a client that connects now would put it.
    """

    def __init__(self, table: ImageTable) -> None:
        self._table = table
        self._recent: dict[str, deque[str]] = {}

    def note_new(self, namespace: str, image_id: str) -> None:
        recent = self._recent.setdefault(namespace, deque(maxlen=_RECENT_IDS))
        after, until = self._window(namespace, image_id)
        # One for each place, so that a busy client does not push out a quiet one.
        for near in [id_ for id_ in recent if after < id_ and (until is None or id_ <= until)]:
            recent.remove(near)
        recent.append(image_id)

    def ranges(self, namespace: str, hints: Iterable[str]) -> list[Range]:
        merged: list[Range] = []
        for image_id in sorted({*hints, *self._recent.get(namespace, ())}):
            after, until = self._window(namespace, image_id)
            if merged and (merged[-1][1] is None or after <= merged[-1][1]):
                after = merged.pop()[0]
            merged.append((after, until))
        return merged

    def _window(self, namespace: str, image_id: str) -> Range:
        near = self._table.id_near
        after = near(namespace, image_id, -_WINDOW_IMAGES_EACH_SIDE)
        return after or "", near(namespace, image_id, _WINDOW_IMAGES_EACH_SIDE)
