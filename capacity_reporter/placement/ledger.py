"""All that one scheduler believes: the reports, plus the placements that they do not show yet."""

import functools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from capacity_reporter.model.layout import Pool
from capacity_reporter.model.report import Location, Message, Report, Route
from capacity_reporter.placement.clock import SenderClock
from capacity_reporter.placement.cluster import HeldCount, KnownCluster
from capacity_reporter.placement.pending import PendingPlacements
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.settings import Settings
from capacity_reporter.usage.problems import Problems
from capacity_reporter.usage.ratios import ClusterUsage

_SENDER_MEMORY_SECONDS = 24 * 3600
# Each report settles placements. Without reports, they must still time out.
_RECONCILE_SECONDS = 10

# By fsid: the usage with pending placements, and those placements by pool id.
_Usages = dict[str, tuple[ClusterUsage, Counter[int]]]


class _Backend(NamedTuple):
    """What only a report can change, kept so that a request need not look it up."""

    route: Route
    image_pool: Pool | None
    # None if it is missing, or was not understood.
    data_pool: Pool | None
    checked_at: float | None


class Ledger:
    """Gives each backend's numbers, from the reports and the placements that they do not show yet.

    It is safe to use from several threads.
    """

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_age = settings.max_report_age
        self._pending_timeout = settings.pending_timeout
        self._now = clock
        self._lock = threading.Lock()
        self._senders: dict[str, SenderClock] = {}
        self._clusters: dict[str, KnownCluster] = {}
        self._pending = PendingPlacements(settings.pending_timeout, self._fresh_count_at)
        self._reconciled_at = clock()
        self._usages: _Usages = {}
        self._expired_usages: _Usages = {}
        self._usages_are_current = False
        self._backends: dict[Location, _Backend] = {}

    def receive(self, message: Message, waited_seconds: float = 0.0) -> None:
        """Take in a message, which may be late, repeated or out of order.

        `waited_seconds` is its time in the broker, as far as the hosts' wall clocks tell.
        """
        with self._lock:
            now = self._now()
            sender = self._sender(message.sender, now)
            offset = sender.offset_after(message.sent_at, now, waited_seconds)
            if message.placement:
                self._pending.add(message.placement, message.sent_at + offset)
            elif message.report and (report := _news_in(message.report, message.sequence, sender)):
                new = KnownCluster(report.layout, self._pending_timeout)
                cluster = self._clusters.setdefault(report.layout.fsid, new)
                cluster.take(report, message.sender, offset, now)
                # Now, since the next report may no longer carry the changes that this one does.
                self._reconcile(now)
            self._usages_are_current = False

    def standings(self, locations: Iterable[Location]) -> dict[Location, Standing | Expired]:
        """Return each backend's numbers now, with its pending placements, or `Expired`.

        A backend that has never had a report is left out.
        """
        with self._lock:
            now = self._now()
            self._catch_up(now)
            found: dict[Location, Standing | Expired] = {}
            for location in locations:
                if (known := self._backends.get(location) or self._look_up(location)) is None:
                    continue
                route, image_pool, pool, checked_at = known
                age = None if checked_at is None else max(0.0, now - checked_at)
                if age is None or image_pool is None or pool is None:
                    found[location] = Expired(age)
                    continue
                is_expired = age > self._max_age
                usages = self._usages_since_expiry() if is_expired else self._usages
                usage, waiting = usages[location.fsid]
                standing = Standing(
                    route, image_pool, usage.of(pool), usage, waiting.get(pool.id, 0), age
                )
                found[location] = Expired(age, standing) if is_expired else standing
            return found

    def _look_up(self, location: Location) -> _Backend | None:
        cluster = self._clusters.get(location.fsid)
        if cluster is None or (route := cluster.route(location)) is None:
            return None
        held, pools = cluster.count_of(location.pool), cluster.layout.pools_by_name
        pool = pools.get(route.data_pool)
        known = self._backends[location] = _Backend(
            route,
            pools.get(location.pool),
            pool if pool and pool.placement else None,
            held.checked_at if held else None,
        )
        return known

    def backends_by_pool(self, in_service: Iterable[Location]) -> dict[tuple[str, str], set[str]]:
        """Name the backends on each pool, by fsid and pool name.

        Cinder's word on a backend in service counts before a reporter's.
        """
        found: dict[tuple[str, str], set[str]] = defaultdict(set)
        for location in in_service:
            found[location.fsid, location.pool].add(location.backend)
        placed = set().union(*found.values())
        with self._lock:
            for fsid, cluster in self._clusters.items():
                for backend in cluster.pool_of_backend.keys() - placed:
                    found[fsid, cluster.pool_of_backend[backend]].add(backend)
        return found

    def doubts_of_each(self, standings: Iterable[Standing]) -> list[list[str]]:
        """List, for each standing, what its numbers may be missing."""
        with self._lock:
            now = self._now()

            @functools.cache
            def problems(usage: ClusterUsage) -> Problems:
                cluster = self._clusters[usage.layout.fsid]
                counts = ((id_, h.count, now - h.checked_at) for id_, h in cluster.counts.items())
                layout_age = now - cluster.layout_read_at
                return Problems.at_age(usage.layout, layout_age, counts, self._max_age)

            return [problems(standing.cluster).of(standing.usage.pool) for standing in standings]

    def oldest_read_age(self, location: Location) -> float | None:
        with self._lock:
            held = self._fresh_count_at(location)
            return self._now() - held.oldest_read_at if held else None

    def _sender(self, sender_id: str, now: float) -> SenderClock:
        if sender_id not in self._senders:
            self._senders = {
                id_: sender
                for id_, sender in self._senders.items()
                if now - sender.last_heard_at < _SENDER_MEMORY_SECONDS
            }
            self._senders[sender_id] = SenderClock()
        return self._senders[sender_id]

    def _catch_up(self, now: float) -> None:
        moved = [cluster.hand_over(now) for cluster in self._clusters.values()]
        if any(moved) or now - self._reconciled_at > _RECONCILE_SECONDS:
            self._reconcile(now)
        if self._usages_are_current:
            return
        self._usages, self._expired_usages = self._usages_with(self._pending.by_location()), {}
        self._usages_are_current = True

    def _usages_since_expiry(self) -> _Usages:
        """Return the usages for expired backends: the last counts, and all that was placed since.

        No delete lowers those, so no fresh backend sees them.
        """
        if not self._expired_usages:
            placed = self._pending.by_location() + self._pending.unreported
            self._expired_usages = self._usages_with(placed)
        return self._expired_usages

    def _usages_with(self, placed: Counter[Location]) -> _Usages:
        usages = {}
        for fsid, waiting in self._by_pool(placed).items():
            cluster, last = self._clusters[fsid], self._usages.get(fsid)
            totals = cluster.committed.copy()
            totals.update(waiting)
            usages[fsid] = ClusterUsage(cluster.layout, totals, last and last[0]), waiting
        return usages

    def _reconcile(self, now: float) -> None:
        for cluster in self._clusters.values():
            cluster.hand_over(now)
        self._pending.reconcile(now)
        self._backends.clear()
        self._reconciled_at, self._usages_are_current = now, False

    def _fresh_count_at(self, location: Location) -> HeldCount | None:
        cluster = self._clusters.get(location.fsid)
        held = cluster.count_of(location.pool) if cluster else None
        return held if held and self._now() - held.checked_at <= self._max_age else None

    def _by_pool(self, placed: Counter[Location]) -> dict[str, Counter[int]]:
        pending: dict[str, Counter[int]] = {fsid: Counter() for fsid in self._clusters}
        for location, size_bytes in placed.items():
            if known := self._backends.get(location) or self._look_up(location):
                pool = known.data_pool
            else:
                cluster = self._clusters.get(location.fsid)
                pool = cluster.layout.pools_by_name.get(location.pool) if cluster else None
            if pool:
                pending[location.fsid][pool.id] += size_bytes
        return pending


def _news_in(report: Report, sequence: int, sender: SenderClock) -> Report | None:
    """Return the part of a report that no later one has replaced, if there is any.

    It goes pool by pool, since the parts of a large report have different pools and can overtake.
    """
    fsid, counts = report.layout.fsid, report.counts
    counts = {id_: counts[id_] for id_ in counts if sender.is_newest(f"{fsid} {id_}", sequence)}
    if sender.is_newest(fsid, sequence):
        return replace(report, counts=counts)
    return replace(report, counts=counts, routes=()) if counts else None
