"""Whether we decode this Ceph's headers as its own librbd does, judged on a few images."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from capacity_reporter.exception import AccessDenied, CapacityReporterError
from capacity_reporter.fault import Fault
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.description import Description, LibrbdReading
from capacity_reporter.watch.details import read_descriptions, with_any_key
from capacity_reporter.watch.driver import Session, Unreadable
from capacity_reporter.watch.inventory import Inventory
from capacity_reporter.watch.job import Job, Runner, Work

T = TypeVar("T")
_SAMPLE = 8
# `check` looks among this many for clones and for images with snapshots.
_CANDIDATES = 256
# A difference counts only if both sides stay as they are for this many looks, a pause apart.
_LOOKS, _PAUSE_SECONDS = 3, 1
# Ceph can be upgraded under a running reporter.
_INTERVAL, _RETRY_INTERVAL = 3600, 60
# The longest that a cluster's first report waits for the test.
_MOST_WAIT_SECONDS = 10


class Difference(NamedTuple):
    image: ImageRecord
    # One of `LibrbdReading`'s fields.
    field: str
    ours: object
    librbd_s: object


class Agreement(NamedTuple):
    compared: int
    differences: tuple[Difference, ...]
    # Asked for only if something differs.
    ceph_release: str = ""

    def error(self, pool_names: Mapping[int, str]) -> CapacityReporterError | None:
        """It names a difference of sizes, if there is one."""
        if not self.differences:
            return None
        image, field, ours, theirs = min(self.differences, key=lambda d: d.field != "size_bytes")
        name = "/".join(filter(None, (pool_names.get(image.pool_id), image.namespace, image.name)))
        effect = (
            "so the cluster's counts are not published"
            if field == "size_bytes"
            else "so do not act on `rebalance`, `audit` or `reclaim`"
        )
        return CapacityReporterError(
            f"we read {self.ceph_release} wrongly, {effect} ({field} of {name} is {ours} to us, "
            f"and {theirs} to librbd); upgrade capacity-reporter, or report this as a bug"
        )


def check_fully(sessions: Sequence[Session], images: Sequence[ImageRecord]) -> Agreement:
    """Sizes, parents, snapshots and written bytes, of one cluster. Raises `CephError`."""
    listed = [image for image in images if image.place is Place.LISTED]
    found = read_descriptions(lambda _: sessions, _spread(listed, _CANDIDATES))
    clones = [image for image, each in found.items() if each and each.parent]
    snapshotted = [image for image, each in found.items() if each and each.snapshots]
    groups = (clones, snapshotted, list(found))
    sample = {image for group in groups for image in _spread(group, _SAMPLE)}
    comparison = _Comparison(sample, is_full=True)
    while True:
        for _ in comparison.look(sessions):
            pass
        if comparison.agreement:
            return comparison.agreement
        time.sleep(_PAUSE_SECONDS)


class SizeTest:
    """The reporter's own test of one cluster. It compares only sizes, which are all it reports."""

    def __init__(self, fsid: str, runner: Runner) -> None:
        self._fsid = fsid
        self._job = Job(f"the self-test of cluster {fsid}", runner)
        self._comparison: _Comparison | None = None
        self._began_at: float | None = None
        self._agreement: Agreement | None = None
        self.fault = Fault(f"cluster {fsid}")

    @property
    def was_tried(self) -> bool:
        """A test that fails or hangs must not keep the counts back."""
        if self._began_at is None:
            return False
        is_late = time.monotonic() - self._began_at > _MOST_WAIT_SECONDS
        return self._agreement is not None or bool(self._job.fault) or is_late

    def poll(
        self,
        sessions: Sequence[Session],
        inventories: Sequence[Inventory],
        pool_names: Mapping[int, str],
    ) -> None:
        if self._job.running:
            return
        if self._comparison and (agreement := self._comparison.agreement):
            self._comparison, self._agreement = None, agreement
            if error := agreement.error(pool_names):
                self.fault.begin(error)
            elif agreement.compared:
                self.fault.end()
        if self._job.is_due(self._interval()):
            self._began_at = self._began_at or time.monotonic()
            if self._job.fault or not self._comparison:
                images = [image for each in inventories for image in each.sample(self._fsid)]
                listed = [image for image in images if image.place is Place.LISTED]
                self._comparison = _Comparison(_spread(listed, _SAMPLE), is_full=False)
            self._job.start_steps(self._comparison.look(sessions))

    def _interval(self) -> float:
        if self._job.fault:
            return _RETRY_INTERVAL
        if self._comparison:
            return _PAUSE_SECONDS
        has_passed = self._agreement and self._agreement.compared and not self.fault
        return _INTERVAL if has_passed else _RETRY_INTERVAL


class _Comparison:
    """Looks at the same images until each agrees, changes, or has differed for long enough."""

    def __init__(self, images: Iterable[ImageRecord], is_full: bool) -> None:
        self._images, self._is_full = sorted(images, key=lambda image: image[:4]), is_full
        self._differences: list[Difference] = []
        self._looks = self._compared = 0
        self.agreement: Agreement | None = None

    def look(self, sessions: Sequence[Session]) -> Work:
        found: list[Difference] = []
        for image in self._images:
            try:
                ours, theirs = with_any_key(sessions, self._both_readings(image))
            except AccessDenied:
                # To open a clone, librbd must be able to read its parent's pool too.
                continue
            if theirs:
                self._compared += not self._looks
                found += _differences(image, ours, theirs)
            yield
        self._differences = [d for d in found if not self._looks or d in self._differences]
        self._images = list(dict.fromkeys(each.image for each in self._differences))
        self._looks += 1
        if not self._differences:
            self.agreement = Agreement(self._compared, ())
        elif self._looks == _LOOKS:
            release = with_any_key(sessions, lambda session: session.ceph_release())
            self.agreement = Agreement(self._compared, tuple(self._differences), release)

    def _both_readings(
        self, image: ImageRecord
    ) -> Callable[[Session], tuple[LibrbdReading, LibrbdReading | None]]:
        def read(session: Session) -> tuple[LibrbdReading, LibrbdReading | None]:
            where = image.pool_id, image.namespace
            with session.open_pool(image.pool_id) as reader:
                [header] = reader.headers(image.namespace, [image.id], 1)
            ours = LibrbdReading(None if isinstance(header, Unreadable) else header[0])
            if self._is_full:
                ours = _with_details(ours, *session.describe(*where, [image.id]))
            return ours, session.ask_librbd(*where, image.id, self._is_full)

        return read


def _with_details(ours: LibrbdReading, found: Description | None) -> LibrbdReading:
    if not found:
        return ours
    parent = found.parent if found.parent_overlap_bytes else None
    return ours._replace(
        parent=(parent.image_id, parent.overlap_bytes) if parent else (),
        snapshots=tuple((each.id, each.name, each.size_bytes) for each in found.snapshots),
        written_bytes=found.written_bytes,
    )


def _differences(
    image: ImageRecord, ours: LibrbdReading, theirs: LibrbdReading
) -> Iterator[Difference]:
    for field, our_value, their_value in zip(LibrbdReading._fields, ours, theirs, strict=True):
        if their_value is not None and our_value != their_value:
            yield Difference(image, field, our_value, their_value)


def _spread(items: Sequence[T], count: int) -> Sequence[T]:
    """At most that many, from all over, so that old images and new ones both take part."""
    return items[:: -(-len(items) // count) or 1]
