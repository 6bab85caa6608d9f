"""Placements that no report shows yet.

A placement covers a volume's bytes from one size to another. A report that shows the volume at
some size takes over everything up to that size, so no byte is ever counted by both.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from capacity_reporter.placement.cluster import HeldCount
from capacity_reporter.report import Location, Placement

# How long cinder-volume may take to start a resize: a header read sooner may have missed it.
_RESIZE_SECONDS = 30


@dataclass
class _Entry:
    placement: Placement
    placed_at: float
    image_id: str
    outstanding_bytes: int

    def replaces(self, other: "_Entry") -> bool:
        new, old = self.placement, other.placement
        if new.request_id == old.request_id:
            # Retries pass through different schedulers, whose casts can overtake one another.
            return (new.attempt, new.to_bytes) > (old.attempt, old.to_bytes)
        return self.placed_at > other.placed_at


def _added_bytes(placement: Placement) -> int:
    return max(0, placement.to_bytes - placement.from_bytes)


class PendingPlacements:
    def __init__(
        self, timeout: float, fresh_count_at: Callable[[Location], HeldCount | None]
    ) -> None:
        self._timeout = timeout
        self._fresh_count_at = fresh_count_at
        # Even a settled entry stays until it times out. To fill a volume from a downloaded image,
        # Cinder creates it, deletes it, imports it at the image's size, and only then grows it.
        self._entries: dict[tuple[str, int], _Entry] = {}

    def add(self, placement: Placement, placed_at: float) -> None:
        entry = _Entry(placement, placed_at, placement.volume_id, _added_bytes(placement))
        key = (placement.volume_id, placement.from_bytes)
        if key not in self._entries or entry.replaces(self._entries[key]):
            self._entries[key] = entry

    def by_location(self) -> Counter[Location]:
        pending: Counter[Location] = Counter()
        for entry in self._entries.values():
            if entry.outstanding_bytes and entry.placement.location:
                pending[entry.placement.location] += entry.outstanding_bytes
        return pending

    def reconcile(self, now: float) -> None:
        for key, entry in list(self._entries.items()):
            location = entry.placement.location
            held = self._fresh_count_at(location) if location else None
            if held:
                entry.outstanding_bytes = self._not_shown(entry, held)
            unswept = held and held.oldest_read_at <= entry.placed_at + _RESIZE_SECONDS
            if now - entry.placed_at > self._timeout and not (unswept and entry.outstanding_bytes):
                del self._entries[key]

    def _not_shown(self, entry: _Entry, held: HeldCount) -> int:
        placement, changes = entry.placement, held.count.changes
        placed_at = entry.placed_at - held.offset
        if placed_at < held.count.changes_since:
            # The reporter started later, or has forgotten that time: the volume may be counted.
            return 0
        if placement.may_change_id and entry.image_id == placement.volume_id:
            entry.image_id = self._migration_target(placement, placed_at, held)
        change = changes.get(entry.image_id)
        if change and not change.size_bytes and change.seen_at > placed_at:
            return 0
        missing = placement.to_bytes - (change.size_bytes if change else 0)
        return max(0, min(missing, _added_bytes(placement)))

    def _migration_target(self, placement: Placement, placed_at: float, held: HeldCount) -> str:
        """The volume itself if it is there; else a new one of its size that nobody else placed."""
        fitting = [
            image_id
            for image_id, change in held.count.changes.items()
            if change.size_bytes == placement.to_bytes and change.seen_at > placed_at
        ]
        if not fitting or placement.volume_id in fitting:
            return placement.volume_id
        claimed = {entry.image_id for entry in self._entries.values()}
        return next((id_ for id_ in fitting if id_ not in claimed), placement.volume_id)
