"""The images of one pool, kept in memory so that Ceph is asked only for what may have changed."""

import contextlib
import itertools
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter

from capacity_reporter.count import PoolCount
from capacity_reporter.driver import Entry, Place, PoolReader, Unreadable
from capacity_reporter.exception import AccessDenied
from capacity_reporter.watch.changes import ChangeLog
from capacity_reporter.watch.snapshot import ImageRecord

# More would gain a little on a distant cluster, but an OSD holds only 256 client requests at once
# (osd_client_message_cap), and volumes need their share.
READS_IN_FLIGHT = 128
_BATCH = 1024
_MAX_PROBLEMS_NAMED = 20
# Cinder often clones an image and then grows it, so a young image is read again after 1, 2, 4, ...
# seconds, up to this many.
_LAST_REREAD_DELAY = 16
# librbd lists an image a moment before it writes the header, so one failed read proves nothing.
_HEADER_GRACE_SECONDS = 0.5

# A namespace and an image id.
Key = tuple[str, str]
Steps = Iterator[None]


@dataclass(slots=True)
class Image:
    name: str
    place: Place
    size_bytes: int | None = None
    data_pool_id: int | None = None
    read_at: float = 0.0


class Inventory:
    """Not thread-safe, except that `count` and `len` may be read at any time."""

    def __init__(
        self,
        pool_id: int,
        count_trash: bool = True,
        reads_in_flight: Callable[[], int] = lambda: READS_IN_FLIGHT,
    ) -> None:
        self._pool_id = pool_id
        self._count_trash = count_trash
        self._reads_in_flight = reads_in_flight
        # The least recently read comes first: that is the order of the sweep.
        self._images: OrderedDict[Key, Image] = OrderedDict()
        self._versions: dict[str, Hashable] = {}
        self._denied_namespaces: list[str] = []
        # For each young image: when to read it next, and the delay that led there.
        self._young: dict[Key, tuple[float, float]] = {}
        # For each image with no good header: since when, and why.
        self._unreadable: dict[Key, tuple[float, str]] = {}
        self._log: ChangeLog | None = None
        self._checked_at = 0.0
        self._totals: PoolCount | None = None
        self._grace_ends_at: float | None = None
        # Only ever a finished walk. A failed one leaves the last good count in place.
        self.count: PoolCount | None = None

    def __len__(self) -> int:
        return len(self._images)

    def images(self) -> Iterator[tuple[str, Image]]:
        """Each counted image, with its namespace."""
        for (namespace, _), image in self._images.items():
            if image.size_bytes is not None and image.place is not Place.MIGRATION_SOURCE:
                yield namespace, image

    def records(self, fsid: str) -> Iterator[ImageRecord]:
        """Each counted image. Safe while another thread walks the pool."""
        for (namespace, id_), image in list(self._images.items()):
            name, place, size = image.name, image.place, image.size_bytes
            if size is not None and place is not Place.MIGRATION_SOURCE:
                data_pool = self._pool_id if image.data_pool_id is None else image.data_pool_id
                yield ImageRecord(fsid, self._pool_id, namespace, id_, name, size, data_pool, place)

    def check(self, reader: PoolReader) -> Steps:
        """Find images that came, went or moved. The first check is a full walk."""
        started = time.monotonic()
        namespaces = reader.namespaces()
        denied = []
        for namespace in namespaces:
            try:
                # Taken before the listing, so that a change during it is found by the next check.
                version = reader.version(namespace)
                if version != self._versions.get(namespace):
                    self._versions[namespace] = None
                    yield from self._list(reader, namespace)
                    self._versions[namespace] = version
            except AccessDenied:
                if not namespace:
                    raise
                denied.append(namespace)
        for namespace in self._versions.keys() - set(namespaces).difference(denied):
            self._remove_all_but(namespace, set())
            del self._versions[namespace]
        self._denied_namespaces = denied
        self._checked_at = started

    def sweep(self, reader: PoolReader, reads: int) -> Steps:
        """Find resizes, which change only a header: read the young and the least recently read."""
        now = time.monotonic()
        due = [key for key, (due_at, _) in self._young.items() if due_at <= now]
        keys = dict.fromkeys([*itertools.islice(self._images, reads), *due])
        wanted = sorted(keys, key=itemgetter(0))
        for start in range(0, len(wanted), _BATCH):
            for namespace, batch in itertools.groupby(
                wanted[start : start + _BATCH], itemgetter(0)
            ):
                self._read(reader, namespace, [image_id for _, image_id in batch])
            yield
        for key in due:
            delay = self._young.pop(key)[1] * 2
            if delay <= _LAST_REREAD_DELAY:
                self._young[key] = (now + delay, delay)

    def publish(self, remember_seconds: float = 300) -> None:
        """Set `count` from what the checks and sweeps so far have found."""
        now = time.monotonic()
        if self._log is None:
            # The first count waits, once, to learn whether its unreadable images stay that way.
            self._grace_ends_at = self._grace_ends_at or now + _HEADER_GRACE_SECONDS
            if self._unreadable and self._checked_at < self._grace_ends_at:
                return
            self._log = ChangeLog(now)
        self._log.forget_before(now - remember_seconds)
        self._totals = self._totals or self._add_up()
        oldest = next(iter(self._images.values()), None)
        self.count = replace(
            self._totals,
            problems=self._problems(),
            changes=dict(self._log.changes),
            changes_since=self._log.since,
            checked_at=self._checked_at,
            oldest_read_at=min(oldest.read_at if oldest else now, self._checked_at),
        )

    def _list(self, reader: PoolReader, namespace: str) -> Steps:
        listed: set[str] = set()
        with contextlib.closing(reader.entries(namespace)) as pages:
            for page in pages:
                listed.update(map(itemgetter(0), page))
                self._read(reader, namespace, self._merge(namespace, page))
                yield
        self._remove_all_but(namespace, listed)

    def _merge(self, namespace: str, page: list[Entry]) -> list[str]:
        """Take in a page of the listing, and return the ids that were never read."""
        unread = []
        for image_id, name, place in page:
            image = self._images.get((namespace, image_id))
            if image is None:
                image = self._images[namespace, image_id] = Image(name, place)
            elif image.name != name or image.place is not place:
                self._totals = None
                if image.name != name and image.size_bytes:
                    self._note(image.name, 0)
                    self._note(name, image.size_bytes)
                image.name, image.place = name, place
            if not image.read_at:
                unread.append(image_id)
        return unread

    def _remove_all_but(self, namespace: str, listed: set[str]) -> None:
        for key in [key for key in self._images if key[1] not in listed and key[0] == namespace]:
            self._note(self._images.pop(key).name, 0)
            self._young.pop(key, None)
            self._unreadable.pop(key, None)
            self._totals = None

    def _read(self, reader: PoolReader, namespace: str, image_ids: list[str]) -> None:
        now = time.monotonic()
        headers = list(reader.headers(namespace, image_ids, self._reads_in_flight()))
        for image_id, header in zip(image_ids, headers, strict=True):
            key = (namespace, image_id)
            image = self._images[key]
            self._images.move_to_end(key)
            if self._log and not image.read_at:
                self._young[key] = (now + 1, 1)
            image.read_at = now
            if isinstance(header, Unreadable):
                self._failed(key, image, header)
                continue
            self._unreadable.pop(key, None)
            if header != (image.size_bytes, image.data_pool_id):
                image.size_bytes, image.data_pool_id = header
                self._note(image.name, header[0])
                self._totals = None

    def _failed(self, key: Key, image: Image, failure: Unreadable) -> None:
        if key not in self._unreadable:
            self._unreadable[key] = (image.read_at, failure.reason)
            self._young[key] = (image.read_at + _HEADER_GRACE_SECONDS, 1)
        if failure.is_gone and image.size_bytes is not None:
            image.size_bytes = self._totals = None

    def _note(self, name: str, size_bytes: int) -> None:
        if self._log:
            self._log.note(name, size_bytes, time.monotonic())

    def _add_up(self) -> PoolCount:
        image_count = provisioned = trash = 0
        committed: Counter[int] = Counter()
        for _, image in self.images():
            size = image.size_bytes or 0
            if image.place is Place.LISTED:
                image_count += 1
                provisioned += size
            else:
                trash += size
                if not self._count_trash:
                    continue
            committed[self._pool_id if image.data_pool_id is None else image.data_pool_id] += size
        return PoolCount(image_count, provisioned, trash, dict(committed))

    def _problems(self) -> tuple[str, ...]:
        problems = [f"namespace {name} may not be read" for name in self._denied_namespaces]
        for (namespace, image_id), (since, reason) in self._unreadable.items():
            image = self._images[namespace, image_id]
            confirmed = min(image.read_at, self._checked_at) >= since + _HEADER_GRACE_SECONDS
            if confirmed and image.place in (Place.LISTED, Place.TRASH):
                problems.append(f"image {namespace}{'/' if namespace else ''}{image.name} {reason}")
        if len(problems) > _MAX_PROBLEMS_NAMED:
            problems[_MAX_PROBLEMS_NAMED:] = [f"and {len(problems) - _MAX_PROBLEMS_NAMED} more"]
        return tuple(problems)
