"""Placements that no report shows yet.

A placement covers a volume's bytes from one size to another. A report that shows the volume at
some size takes over everything up to that size, so no byte is ever counted by both.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field

from capacity_reporter.model.report import Location, Placement
from capacity_reporter.placement.cluster import RESIZE_SECONDS, HeldCount


@dataclass(slots=True)
class _Entry:
    placement: Placement
    placed_at: float
    image_id: str
    outstanding_bytes: int
    # For a group: the size of each image that was taken for one of its members.
    members: dict[str, int] = field(default_factory=dict)

    def replaces(self, other: "_Entry") -> bool:
        new, old = self.placement, other.placement
        if new.request_id == old.request_id:
            # Retries pass through different schedulers, whose casts can overtake one another.
            return (new.attempt, new.to_bytes) > (old.attempt, old.to_bytes)
        return self.placed_at > other.placed_at


def _added_bytes(placement: Placement) -> int:
    return max(0, placement.to_bytes - placement.from_bytes)


class PendingPlacements:
    """Charges each placement to its pool until a report shows it, or it times out."""

    def __init__(
        self, timeout: float, fresh_count_at: Callable[[Location], HeldCount | None]
    ) -> None:
        self._timeout = timeout
        self._fresh_count_at = fresh_count_at
        # Even a settled entry stays until it times out. To fill a volume from a downloaded image,
        # Cinder creates it, deletes it, imports it at the image's size, and only then grows it.
        self._entries: dict[tuple[str, int], _Entry] = {}
        # What timed out while its pool had no fresh report. It is kept until one comes.
        self.unreported: Counter[Location] = Counter()
        self._charged: Counter[Location] = Counter()

    def add(self, placement: Placement, placed_at: float) -> None:
        entry = _Entry(placement, placed_at, placement.volume_id, _added_bytes(placement))
        key = (placement.volume_id, placement.from_bytes)
        if old := self._entries.get(key):
            if not entry.replaces(old):
                return
            if old.placement.location:
                self._charged[old.placement.location] -= old.outstanding_bytes
        self._entries[key] = entry
        if location := placement.location:
            # A peer's cast can come after the report that shows its volume.
            if held := self._fresh_count_at(location):
                entry.outstanding_bytes = _not_shown(entry, held)
            self._charged[location] += entry.outstanding_bytes

    def by_location(self) -> Counter[Location]:
        return +self._charged

    def reconcile(self, now: float) -> None:
        """Work out again what each placement is still charged, and drop those that have ended."""
        by_location: dict[Location | None, list[_Entry]] = defaultdict(list)
        for entry in self._entries.values():
            by_location[entry.placement.location].append(entry)
        claimed = {entry.image_id for entry in self._entries.values()}
        claimed.update(id_ for entry in self._entries.values() for id_ in entry.members)
        for location in list(self.unreported):
            if self._fresh_count_at(location):
                del self.unreported[location]
        self._charged = Counter()
        for where, entries in by_location.items():
            held = self._fresh_count_at(where) if where else None
            if held:
                claimed |= _find_unnamed_images(entries, held, claimed)
                for entry in entries:
                    entry.outstanding_bytes = _not_shown(entry, held)
            ended = [entry for entry in entries if self._has_ended(entry, held, now)]
            for entry in ended:
                del self._entries[entry.placement.volume_id, entry.placement.from_bytes]
            if where:
                self._charged[where] += _outstanding(entries) - _outstanding(ended)
                if ended and not held:
                    self.unreported[where] += _outstanding(ended)

    def _has_ended(self, entry: _Entry, held: HeldCount | None, now: float) -> bool:
        if now - entry.placed_at <= self._timeout:
            return False
        unswept = held and held.oldest_read_at <= entry.placed_at + RESIZE_SECONDS
        return not (unswept and entry.outstanding_bytes)


def _outstanding(entries: Iterable[_Entry]) -> int:
    return sum(entry.outstanding_bytes for entry in entries)


def _not_shown(entry: _Entry, held: HeldCount) -> int:
    """Return the bytes of a placement that this count does not include yet."""
    placement, placed_at = entry.placement, entry.placed_at - held.offset
    if placed_at < held.count.changes_since:
        # The reporter started later, or has forgotten that time: the volume may be counted.
        return 0
    if placement.is_group:
        return max(0, placement.to_bytes - sum(entry.members.values()))
    change = held.count.changes.get(entry.image_id)
    if change is None:
        return _added_bytes(placement)
    if not change.size_bytes and change.seen_at > placed_at:
        return 0
    return max(0, min(placement.to_bytes - change.size_bytes, _added_bytes(placement)))


def _find_unnamed_images(entries: list[_Entry], held: HeldCount, claimed: Set[str]) -> set[str]:
    """Give new images that nobody placed to the placements whose images' ids no scheduler is told.

    A migration takes one of its own size. A group takes any, until they reach its size.
    """
    changes = held.count.changes

    def lacks_its_image(entry: _Entry) -> bool:
        if entry.placement.is_group:
            return True
        own = changes.get(entry.image_id)
        has_come = own and own.size_bytes and own.seen_at > entry.placed_at - held.offset
        return entry.image_id == entry.placement.volume_id and not has_come

    seekers = [e for e in entries if e.placement.may_change_id and lacks_its_image(e)]
    if not seekers:
        return set()
    # Both queues hold the oldest first, and so do the seekers: each image is looked at once.
    any_size = deque(id_ for id_, c in changes.items() if c.size_bytes and id_ not in claimed)
    by_size: dict[int, deque[str]] = defaultdict(deque)
    for image_id in any_size:
        by_size[changes[image_id].size_bytes].append(image_id)
    taken: set[str] = set()

    def take(queue: deque[str], entry: _Entry) -> str | None:
        while queue:
            id_ = queue.popleft()
            if id_ not in taken and changes[id_].seen_at > entry.placed_at - held.offset:
                taken.add(id_)
                return id_
        return None

    for entry in sorted(seekers, key=lambda entry: (entry.placement.is_group, entry.placed_at)):
        size, members = entry.placement.to_bytes, entry.members
        if not entry.placement.is_group:
            entry.image_id = take(by_size[size], entry) or entry.image_id
            continue
        for id_ in members.keys() & changes.keys():
            # A member is cloned, and then grown to its size.
            members[id_] = max(members[id_], changes[id_].size_bytes)
        missing = size - sum(members.values())
        while missing > 0 and (member := take(any_size, entry)):
            members[member] = changes[member].size_bytes
            missing -= members[member]
    return taken
