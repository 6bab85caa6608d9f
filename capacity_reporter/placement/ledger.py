"""All that one scheduler believes: the reports, plus the placements that they do not show yet."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable

from capacity_reporter.placement.clock import SenderClock
from capacity_reporter.placement.cluster import HeldCount, KnownCluster
from capacity_reporter.placement.pending import PendingPlacements
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.report import Location, Message
from capacity_reporter.settings import Settings
from capacity_reporter.usage import ClusterUsage, committed_by_pool, gaps

_SENDER_MEMORY_SECONDS = 24 * 3600


class Ledger:
    """Safe to use from several threads."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._max_age = settings.max_report_age
        self._now = clock
        self._lock = threading.Lock()
        self._senders: dict[str, SenderClock] = {}
        self._clusters: dict[str, KnownCluster] = {}
        self._pending = PendingPlacements(settings.pending_timeout, self._fresh_count_at)
        self._has_news = False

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
            elif (report := message.report) and sender.is_newest(
                report.layout.fsid, message.sequence
            ):
                cluster = self._clusters.setdefault(report.layout.fsid, KnownCluster(report.layout))
                cluster.take(report, message.sender, offset, now)
            self._has_news = True
            if message.report:
                # Now, since the next report may no longer carry the changes that this one does.
                self._catch_up(now)

    def standings(self, locations: Iterable[Location]) -> dict[Location, Standing | Expired]:
        """Leaves out a backend that has never had a report."""
        with self._lock:
            now = self._now()
            self._catch_up(now)
            pending = self._pending_by_pool()
            usages: dict[str, ClusterUsage] = {}
            found: dict[Location, Standing | Expired] = {}
            for location in locations:
                cluster = self._clusters.get(location.fsid)
                if cluster is None or (route := cluster.route(location)) is None:
                    continue
                held, pools = cluster.count_of(location.pool), cluster.layout.pools_by_name
                age = max(0.0, now - held.checked_at) if held else None
                if age is None or age > self._max_age or route.data_pool not in pools:
                    found[location] = Expired(age)
                    continue
                waiting = pending[location.fsid]
                if location.fsid not in usages:
                    committed = committed_by_pool(c.count for c in cluster.counts.values())
                    usages[location.fsid] = ClusterUsage(cluster.layout, committed + waiting)
                usage, pool = usages[location.fsid], pools[route.data_pool]
                found[location] = Standing(
                    route, pools[location.pool], usage.of(pool), usage, waiting[pool.id], age
                )
            return found

    def backends_on_pool(self, location: Location) -> set[str]:
        """Those that a reporter has named, whether or not Cinder has them in service."""
        with self._lock:
            cluster = self._clusters.get(location.fsid)
            return cluster.backends_on(location.pool) if cluster else set()

    def doubts(self, standing: Standing) -> list[str]:
        """What a standing's numbers may be missing."""
        with self._lock:
            cluster, now = self._clusters[standing.cluster.layout.fsid], self._now()
            layout = standing.cluster.layout
            fresh = {
                pool_id: held.count
                for pool_id, held in cluster.counts.items()
                if now - held.checked_at <= self._max_age
            }
            found = gaps(layout, fresh, standing.usage.pool)
            if now - cluster.layout_read_at > self._max_age:
                found.append(f"the cluster's maps are {now - cluster.layout_read_at:.0f} s old")
            return found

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
        for cluster in self._clusters.values():
            self._has_news |= cluster.hand_over(now)
        if self._has_news:
            self._pending.reconcile(now)
            self._has_news = False

    def _fresh_count_at(self, location: Location) -> HeldCount | None:
        cluster = self._clusters.get(location.fsid)
        held = cluster.count_of(location.pool) if cluster else None
        return held if held and self._now() - held.checked_at <= self._max_age else None

    def _pending_by_pool(self) -> dict[str, Counter[int]]:
        pending: dict[str, Counter[int]] = {fsid: Counter() for fsid in self._clusters}
        for location, size_bytes in self._pending.by_location().items():
            if cluster := self._clusters.get(location.fsid):
                route = cluster.route(location)
                name = route.data_pool if route else location.pool
                if pool := cluster.layout.pools_by_name.get(name):
                    pending[location.fsid][pool.id] += size_bytes
        return pending
