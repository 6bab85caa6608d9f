"""The images of one pool, kept in memory so that Ceph is asked only for what may have changed."""

import contextlib
import itertools
import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from capacity_reporter.exception import AccessDenied
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.count import UNREAD_NAMESPACE, PoolCount
from capacity_reporter.text import spelled_out
from capacity_reporter.watch.budget import Cost
from capacity_reporter.watch.changes import ChangeLog, volume_id_in
from capacity_reporter.watch.driver import Entry, PoolReader, Unreadable
from capacity_reporter.watch.images import ImageTable, Known, end_of, key_of, parts_of
from capacity_reporter.watch.listing import (
    ROLLING_IMAGES_PER_SECOND,
    WHOLE_LISTING_IMAGES,
    LikelyPlaces,
    Range,
    RollingListing,
)
from capacity_reporter.watch.sweep import Sweep, YoungImages

# More would gain a little on a distant cluster, but an OSD holds only 256 client requests at once
# (osd_client_message_cap), and volumes need their share.
READS_IN_FLIGHT = 128
_SAMPLE_IMAGES = 8
_BATCH = 1024
_MAX_PROBLEMS_NAMED = 20
# librbd lists an image a moment before it writes the header, so one failed read proves nothing.
_HEADER_GRACE_SECONDS = 0.5
_NAMESPACE_LIST_INTERVAL = 10
# Time lost to a fault is not made up for: that would be a burst on a weak cluster.
_MAX_ROLLING_SECONDS = 20
# Besides the directory's pages: the trash twice, the end of the directory, and format 1.
_REQUESTS_PER_LISTING = 4

Steps = Iterator[None]


@dataclass(slots=True)
class _Failure:
    reason: str
    since: float
    last_seen_at: float


class Inventory:
    """Keeps one pool's images in memory, and finds what has changed since the last look.

    Other threads may use only its attributes, `len`, `images`, `records` and `sample`.
    """

    def __init__(
        self,
        pool_id: int,
        count_trash: bool = True,
        reads_in_flight: Callable[[], int] = lambda: READS_IN_FLIGHT,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._pool_id = pool_id
        self._reads_in_flight = reads_in_flight
        self._now = clock
        self._table = ImageTable(pool_id, count_trash)
        self._sweep, self._young = Sweep(self._table, clock()), YoungImages()
        self._likely = LikelyPlaces(self._table)
        self._namespaces: list[str] = []
        self._namespaces_read_at = float("-inf")
        self._denied_namespaces: list[str] = []
        self._misnamed: list[str] = []
        # By namespace: the version that the table is whole for, and the one last seen.
        self._versions: dict[str, Hashable] = {}
        self._seen_versions: dict[str, Hashable] = {}
        self._rolling: dict[str, RollingListing] = {}
        self._unreadable: dict[str, _Failure] = {}
        self._log: ChangeLog | None = None
        self._sample: list[tuple[str, Known]] = []
        self._checked_at = 0.0
        self._grace_ends_at: float | None = None
        self._cost = Cost()
        # What the last check cost, less the first reads of new images.
        self.check_cost = Cost()
        # How many young images the last sweep read, and how many are left.
        self.rereads = self.young_count = 0
        # When the oldest rolling listing that is under way began.
        self.rolling_since: float | None = None
        # Only ever a finished walk. A failed one leaves the last good count in place.
        self.count: PoolCount | None = None

    def __len__(self) -> int:
        return len(self._table)

    def records(self, fsid: str) -> Iterator[ImageRecord]:
        """Each counted image."""
        return self._as_records(fsid, self._table.items())

    def sample(self, fsid: str) -> list[ImageRecord]:
        """A few counted images from all over the pool, as of the last count."""
        return list(self._as_records(fsid, self._sample))

    def _as_records(self, fsid: str, images: Iterable[tuple[str, Known]]) -> Iterator[ImageRecord]:
        own = self._pool_id
        for key, image in images:
            if image.is_counted:
                name, place, size, data_pool = image
                data_pool = own if data_pool is None else data_pool
                yield ImageRecord(fsid, own, *parts_of(key), name, size or 0, data_pool, place)

    def check(self, reader: PoolReader, paced: bool = False) -> Steps:
        """Find images that came, went or moved. The first check is a full walk.

        A `paced` check lists only parts of a large namespace, so it may find a change only later.
        """
        started, self._cost = self._now(), Cost()
        if not paced or started >= self._namespaces_read_at + _NAMESPACE_LIST_INTERVAL:
            names, self._namespaces_read_at = reader.namespaces(), started
            self._namespaces = [name for name in names if spelled_out(name) == name]
            self._misnamed = sorted(map(spelled_out, set(names) - set(self._namespaces)))
            self._cost.requests += 1
        denied = []
        for namespace in self._namespaces:
            try:
                yield from self._check(reader, namespace, started, paced and bool(self.count))
            except AccessDenied:
                if not namespace:
                    raise
                denied.append(namespace)
            yield
        for namespace in self._versions.keys() - set(self._namespaces).difference(denied):
            self._remove(self._table.keys_after(key_of(namespace, ""), end_of(namespace)))
            for held in (self._versions, self._seen_versions, self._rolling):
                held.pop(namespace, None)
        self._denied_namespaces, self._checked_at = denied, started
        self.rolling_since = min((each.started_at for each in self._rolling.values()), default=None)
        # The first walk lists everything, which says little of what later checks will cost.
        self.check_cost = self._cost if self.count else Cost(2 * len(self._namespaces))

    def sweep(self, reader: PoolReader, reads: int, most_rereads: int | None = None) -> Steps:
        """Find resizes, which change only a header: read the young and the least recently read."""
        now = self._now()
        due = self._young.due(now, most_rereads)
        self._read_again(reader, sorted(due))
        for key in due:
            self._young.note_read(key, now)
        self.rereads = len(due)
        reads = min(reads, len(self._table))
        while reads:
            now, keys = self._now(), self._sweep.next_keys(min(reads, _BATCH))
            self._read_again(reader, keys)
            self._sweep.note_read(keys, now)
            reads -= len(keys)
            yield

    def publish(self, remember_seconds: float = 300) -> None:
        """Set `count` from what the checks and sweeps so far have found."""
        now, self.young_count = self._now(), len(self._young)
        if self._log is None:
            # The first count waits, once, to learn whether its unreadable images stay that way.
            self._grace_ends_at = self._grace_ends_at or now + _HEADER_GRACE_SECONDS
            if self._unreadable and self._checked_at < self._grace_ends_at:
                return
            self._log = ChangeLog(now)
        self._log.forget_before(now - remember_seconds)
        # A scheduler keeps charging a placement until this has passed it, so it must not run
        # ahead of a listing that may still find the image.
        listed = (rolling.whole_as_of for rolling in self._rolling.values())
        if not len(self):
            # An empty pool is never swept, and its first image will be read later than this.
            self._sweep = Sweep(self._table, now)
        swept = self._sweep.oldest_read_at
        self._sample = self._table.spread(_SAMPLE_IMAGES)
        self.count = replace(
            self._table.totals(),
            problems=self._problems(),
            changes=dict(self._log.changes),
            changes_since=self._log.since,
            checked_at=self._checked_at,
            oldest_read_at=min(swept, self._checked_at, *listed),
        )

    def _check(self, reader: PoolReader, namespace: str, now: float, paced: bool) -> Steps:
        known = self._versions.get(namespace)
        self._cost.requests += 2
        # An image gets into the trash only by leaving the directory.
        is_trash_empty = known is not None and not self._table.has_trash_in(namespace)
        if is_trash_empty and reader.has_same_directory(namespace, known):
            return
        # Taken before the listing, so that a change during it is found by the next check.
        if (version := reader.version(namespace)) == known:
            return
        self._versions[namespace] = None
        if not paced or self._table.count_in(namespace) <= WHOLE_LISTING_IMAGES:
            yield from self._list(reader, namespace, ("", None), reader.entries(namespace))
            self._versions[namespace] = self._seen_versions[namespace] = version
            self._rolling.pop(namespace, None)
            return
        if version != self._seen_versions.get(namespace):
            for ids in self._likely.ranges(namespace, reader.new_id_hints()):
                yield from self._list_range(reader, namespace, ids)
            self._seen_versions[namespace] = version
        new = RollingListing(self._table, namespace, version, now, whole_as_of=self._checked_at)
        rolling = self._rolling.setdefault(namespace, new)
        seconds = min(now - self._checked_at, _MAX_ROLLING_SECONDS)
        cost, self._cost = self._cost, Cost()
        for ids in rolling.ranges(seconds * ROLLING_IMAGES_PER_SECOND):
            yield from self._list_range(reader, namespace, ids)
        cost.rolling_requests += self._cost.requests
        self._cost = cost
        if rolling.has_ended:
            self._versions[namespace] = rolling.version
            del self._rolling[namespace]
            if version != rolling.version:
                self._rolling[namespace] = RollingListing(
                    self._table, namespace, version, now, whole_as_of=rolling.started_at
                )

    def _list_range(self, reader: PoolReader, namespace: str, ids: Range) -> Steps:
        expected = sum(1 for _ in self._known_in(namespace, ids))
        pages = reader.entries_between(namespace, *ids, expected)
        return self._list(reader, namespace, ids, pages)

    def _known_in(self, namespace: str, ids: Range) -> Iterator[str]:
        after, until = ids
        last = end_of(namespace) if until is None else key_of(namespace, until)
        return self._table.keys_after(key_of(namespace, after), last)

    def _list(
        self,
        reader: PoolReader,
        namespace: str,
        ids: Range,
        pages: Generator[list[Entry], None, None],
    ) -> Steps:
        missing = set(self._known_in(namespace, ids))
        self._cost.requests += _REQUESTS_PER_LISTING
        with contextlib.closing(pages):
            for page in filter(None, pages):
                listed = {key_of(namespace, id_): (name, place) for id_, name, place in page}
                missing.difference_update(listed)
                self._merge(reader, namespace, listed)
                self._cost.requests += 1
                self._cost.entries += len(page)
                yield
        self._remove(missing)

    def _merge(
        self, reader: PoolReader, namespace: str, listed: Mapping[str, tuple[str, Place]]
    ) -> None:
        new = {}
        for key, (name, place) in listed.items():
            if self._table.is_listed_as(key, name, place):
                continue
            if (old := self._table.get(key)) is None:
                new[key] = Known(name, place, None, None)
                continue
            # Cinder's rename to `.deleted` must not look like a new volume.
            if old.size_bytes and volume_id_in(old.name) != volume_id_in(name):
                self._note(key, old.name, 0)
                self._note(key, name, old.size_bytes)
            self._table.put({key: old._replace(name=name, place=place)})
        if new and self._log:
            for key in new:
                self._young.add(key, self._now() + 1)
            self._likely.note_new(*parts_of(max(new)))
        self._table.put(self._read(reader, namespace, new))

    def _remove(self, keys: Iterable[str]) -> None:
        for key in list(keys):
            self._note(key, self._table.pop(key).name, 0)
            self._young.discard(key)
            self._unreadable.pop(key, None)

    def _read_again(self, reader: PoolReader, keys: list[str]) -> None:
        for namespace, batch in itertools.groupby(keys, lambda key: parts_of(key)[0]):
            known = {key: image for key in batch if (image := self._table.get(key))}
            read = self._read(reader, namespace, known)
            self._table.put({key: image for key, image in read.items() if image is not known[key]})

    def _read(
        self, reader: PoolReader, namespace: str, images: Mapping[str, Known]
    ) -> dict[str, Known]:
        """Each image as its header now has it: the very same object if nothing differs."""
        now, start, read = self._now(), len(key_of(namespace, "")), {}
        ids = [key[start:] for key in images]
        headers = list(reader.headers(namespace, ids, self._reads_in_flight())) if ids else []
        for (key, image), header in zip(images.items(), headers, strict=True):
            if isinstance(header, Unreadable):
                self._failed(key, header.reason, now)
                read[key] = image._replace(size_bytes=None) if header.is_gone else image
                continue
            self._unreadable.pop(key, None)
            if header == image[2:]:
                read[key] = image
            else:
                read[key] = Known(image.name, image.place, *header)
                self._note(key, image.name, header[0])
        return read

    def _failed(self, key: str, reason: str, now: float) -> None:
        if key not in self._unreadable:
            self._young.add(key, now + _HEADER_GRACE_SECONDS)
        self._unreadable.setdefault(key, _Failure(reason, now, now)).last_seen_at = now

    def _note(self, key: str, name: str, size_bytes: int) -> None:
        if self._log:
            self._log.note(name, size_bytes, self._now(), image_key=key)

    def _problems(self) -> tuple[str, ...]:
        problems = [f"{UNREAD_NAMESPACE} {n} may not be read" for n in self._denied_namespaces]
        problems += (
            f"{UNREAD_NAMESPACE} {n} cannot be read, as it is not UTF-8" for n in self._misnamed
        )
        for key, failure in self._unreadable.items():
            namespace, image = parts_of(key)[0], self._table.get(key)
            # Until the listing has passed it again, the image may simply have been deleted.
            rolling = self._rolling.get(namespace)
            listed_at = rolling.whole_as_of if rolling else self._checked_at
            is_confirmed = (
                min(failure.last_seen_at, listed_at) >= failure.since + _HEADER_GRACE_SECONDS
            )
            if image and is_confirmed and image.place in (Place.LISTED, Place.TRASH):
                path = f"{namespace}/{image.name}".removeprefix("/")
                problems.append(f"image {path} {failure.reason}")
        if len(problems) > _MAX_PROBLEMS_NAMED:
            problems[_MAX_PROBLEMS_NAMED:] = [f"and {len(problems) - _MAX_PROBLEMS_NAMED} more"]
        return tuple(problems)
