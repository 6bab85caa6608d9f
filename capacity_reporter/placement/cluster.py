"""The best that a scheduler has heard about one cluster, from any number of reporters."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.report import Location, Report, Route
from capacity_reporter.settings import Settings
from capacity_reporter.usage.ratios import committed_by_pool

# A reporter casts at least every 5 s, and checks a pool about every 2 s unless it is busy.
_SILENT_SECONDS = 7
_BEHIND_SECONDS = 10
# A cluster rebuilt under its old fsid starts its epochs again.
_EPOCH_MEMORY_SECONDS = 60
# How long cinder-volume may take to start a resize: a header read sooner may have missed it.
RESIZE_SECONDS = 30


@dataclass(frozen=True)
class HeldCount:
    """One reporter's count of a pool, with what it takes to read its times on our clock."""

    count: PoolCount
    reporter: str
    # Added to an instant in the count, it gives that instant on our clock.
    offset: float
    received_at: float
    # The time between its last two checks, which a busy reporter stretches.
    check_interval: float = 0.0

    @property
    def checked_at(self) -> float:
        return self.count.checked_at + self.offset

    @property
    def oldest_read_at(self) -> float:
        return self.count.oldest_read_at + self.offset


class KnownCluster:
    """Holds one cluster's newest layout, its backends' routes, and a count for each pool.

    Each pool follows one reporter until that one falls silent or behind. Two reporters find a
    resize at different times, so taking whichever spoke last would make the number go back and
    forth.
    """

    def __init__(self, layout: Layout, pending_timeout: float = Settings.pending_timeout) -> None:
        self._pending_timeout = pending_timeout
        self.layout = layout
        self.layout_read_at = float("-inf")
        self.counts: dict[int, HeldCount] = {}
        self._standby: dict[int, HeldCount] = {}
        # By pool name, then by backend.
        self._routes: dict[str, dict[str, Route]] = {}
        self.pool_of_backend: dict[str, str] = {}
        self.committed: Counter[int] = Counter()

    def take(self, report: Report, reporter: str, offset: float, now: float) -> None:
        """Take in a report. A count from a pool's second reporter is only kept on standby."""
        self._take_layout(report.layout, report.layout.read_at + offset)
        for route in report.routes:
            if (old := self.pool_of_backend.get(route.backend, route.pool)) != route.pool:
                del self._routes[old][route.backend]
            self.pool_of_backend[route.backend] = route.pool
            self._routes.setdefault(route.pool, {})[route.backend] = route
        for pool_id in report.counts.keys() & self.layout.pools_by_id.keys():
            count = report.counts[pool_id]
            held, standby = self.counts.get(pool_id), self._standby.get(pool_id)
            interval = 0.0
            for earlier in (held, standby):
                if earlier and earlier.reporter == reporter:
                    count = _with_earlier_changes(count, earlier.count, self._pending_timeout)
                    interval = count.checked_at - earlier.count.checked_at or earlier.check_interval
            new = HeldCount(count, reporter, offset, now, interval)
            if held is None:
                self.counts[pool_id] = new
            elif held.reporter == reporter:
                if new.count.checked_at >= held.count.checked_at:
                    self.counts[pool_id] = new
            elif standby is None or new.checked_at > standby.checked_at:
                self._standby[pool_id] = new
        self._add_up()

    def hand_over(self, now: float) -> bool:
        """Move each pool that needs it to its standby reporter, and say whether any moved."""
        due = [id_ for id_, new in self._standby.items() if _relieves(new, self.counts[id_], now)]
        for pool_id in due:
            self.counts[pool_id] = self._standby.pop(pool_id)
        if due:
            self._add_up()
        return bool(due)

    def route(self, location: Location) -> Route | None:
        """The backend's own route, or else that of another backend on the same pool."""
        routes = self._routes.get(location.pool, {})
        return routes.get(location.backend) or next(reversed(routes.values()), None)

    def count_of(self, pool_name: str) -> HeldCount | None:
        pool = self.layout.pools_by_name.get(pool_name)
        return self.counts.get(pool.id) if pool else None

    def _add_up(self) -> None:
        self.committed = committed_by_pool(held.count for held in self.counts.values())

    def _take_layout(self, layout: Layout, read_at: float) -> None:
        if (layout.epoch, read_at) > (self.layout.epoch, self.layout_read_at) or (
            read_at > self.layout_read_at + _EPOCH_MEMORY_SECONDS
        ):
            self.layout, self.layout_read_at = layout, read_at
            for pool_id in self.counts.keys() - layout.pools_by_id.keys():
                del self.counts[pool_id]
                self._standby.pop(pool_id, None)


def _with_earlier_changes(new: PoolCount, old: PoolCount, pending_timeout: float) -> PoolCount:
    """Join a count's changes to those of the count before it, unless some were lost between.

    A report carries only the newest changes.
    """
    if new.changes_since <= old.changes_since:
        return new
    newest = next(reversed(old.changes.values()), None)
    if new.changes_since > (newest.seen_at if newest else old.changes_since):
        return new
    changes = dict(old.changes)
    for volume_id, change in new.changes.items():
        # Taken out first, so that the oldest stays in front.
        changes.pop(volume_id, None)
        changes[volume_id] = change
    # No placement that is still charged is older than this.
    since, horizon = old.changes_since, new.oldest_read_at - pending_timeout - RESIZE_SECONDS
    outdated = itertools.takewhile(lambda item: item[1].seen_at < horizon, changes.items())
    for volume_id, change in list(outdated):
        if volume_id not in new.changes:
            since = change.seen_at
            del changes[volume_id]
    return replace(new, changes=changes, changes_since=since)


def _relieves(standby: HeldCount, held: HeldCount, now: float) -> bool:
    """Say whether a pool should follow its standby reporter from now on.

    A count with problems takes over from one without only if that has fallen behind.
    """
    lead = standby.checked_at - held.checked_at
    is_behind = lead > _BEHIND_SECONDS + held.check_interval
    if standby.count.problems and not held.count.problems:
        return is_behind
    return lead > 0 and (
        is_behind
        or now - held.received_at > _SILENT_SECONDS
        or (bool(held.count.problems) and not standby.count.problems)
    )
