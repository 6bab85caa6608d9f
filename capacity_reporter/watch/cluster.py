"""One Ceph cluster: its layout, and one watch for each pool however many backends use it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from capacity_reporter.fault import Fault, FaultsAlike
from capacity_reporter.model.census import FaultKind, ReadFault
from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.topology import Topology
from capacity_reporter.settings import Settings
from capacity_reporter.text import some_of
from capacity_reporter.usage.autoscaler import with_splits
from capacity_reporter.usage.ratios import committed_by_pool
from capacity_reporter.watch import budget
from capacity_reporter.watch.driver import Session
from capacity_reporter.watch.inventory import READS_IN_FLIGHT, Inventory
from capacity_reporter.watch.job import Job, Runner
from capacity_reporter.watch.pool import PoolWatch
from capacity_reporter.watch.self_test import SizeTest

_RETRY_INTERVAL = 20
# A read of the layout is several requests, each of which may take the whole timeout.
_LAYOUT_REQUESTS = 3
_MIN_READS_IN_FLIGHT = 4


class _Maps:
    """One read of the maps. Which pools the autoscaler would split depends on the counts too."""

    def __init__(self, layout: Layout, topology: Topology | None) -> None:
        self.layout, self.topology = layout, topology
        self._known: tuple[frozenset[int], tuple[Layout, Topology]] | None = None

    def with_splits(self, counts: Mapping[int, PoolCount]) -> tuple[Layout, Topology | None]:
        """Worked out again only when another pool is counted. Other changes wait for a new read."""
        if self.topology is None:
            return self.layout, None
        if (known := self._known) is None or known[0] != counts.keys():
            found = with_splits(self.layout, self.topology, committed_by_pool(counts.values()))
            known = self._known = frozenset(counts), found
        return known[1]


class ClusterWatch:
    """Reads one cluster's maps, and keeps a `PoolWatch` for each pool that may hold images."""

    def __init__(
        self, fsid: str, settings: Settings, runner: Runner, tests_itself: bool = False
    ) -> None:
        # Its job is not among `jobs`, since a test that hangs is no reason to replace the worker.
        self._size_test = SizeTest(fsid, runner) if tests_itself else None
        self._fsid = fsid
        self._settings = settings
        self._runner = runner
        self._layout_job = Job(f"cluster {fsid}", runner, _LAYOUT_REQUESTS)
        self._layout_failures = 0
        self._pool_faults = FaultsAlike("pool")
        self._behind = Fault(f"keeping up with cluster {fsid}")
        self._incomplete = Fault(f"the maps of cluster {fsid}")
        self._latest_maps: _Maps | None = None
        self._maps: _Maps | None = None
        self._sessions: Sequence[Session] = ()
        self.layout: Layout | None = None
        self.topology: Topology | None = None
        self.pools: dict[int, PoolWatch] = {}

    def jobs(self) -> Iterator[Job]:
        yield self._layout_job
        yield from (pool.job for pool in list(self.pools.values()))

    def read_faults(self, backend_pools: Collection[str]) -> Iterator[ReadFault]:
        if error := self._layout_job.fault.error:
            yield ReadFault(FaultKind.CLUSTER, self._fsid, error)
        if self._size_test and (error := self._size_test.fault.error):
            yield ReadFault(FaultKind.CLUSTER, self._fsid, error)
        for pool in self.pools.values():
            if error := pool.job.fault.error:
                yield ReadFault(FaultKind.POOL, pool.name, error, pool.name not in backend_pools)

    @property
    def was_tried(self) -> bool:
        """Whether every first walk has ended. Until then the ratios would be too low."""
        if self.layout is None:
            return bool(self._layout_job.fault)
        return self._was_walked and (not self._size_test or self._size_test.was_tried)

    @property
    def _was_walked(self) -> bool:
        return all(pool.was_tried(self._sessions) for pool in self.pools.values())

    def counts(self) -> dict[int, PoolCount]:
        """None at all while the self-test says that we misread sizes."""
        if self._size_test and self._size_test.fault:
            return {}
        return {id_: count for id_, pool in self.pools.items() if (count := pool.inventory.count)}

    def placed(self, counts: Mapping[int, PoolCount]) -> tuple[Layout, Topology | None]:
        """`layout` and `topology`, which must have been read, with the splits that are to come."""
        assert self._maps
        return self._maps.with_splits(counts)

    def poll(
        self, sessions: Sequence[Session], named_pools: Collection[str], once: bool = False
    ) -> None:
        """Start whatever is due. `named_pools` are walked even if tagged for another use.

        With `once`, a pool that has been counted is left as it is.
        """
        self._sessions = sessions
        interval = self._settings.map_interval
        if self._layout_job.fault:
            interval = min(interval, _RETRY_INTERVAL)
        # The half second keeps two reads from ever falling in one interval.
        if self._layout_job.is_due(interval + 0.5):
            # After a failure the next key gets its turn: it may have the rights that this lacks.
            self._layout_failures += bool(self._layout_job.fault)
            session = sessions[self._layout_failures % len(sessions)]
            self._layout_job.start(lambda: self._read_layout(session, named_pools))
        if (maps := self._latest_maps) and maps is not self._maps:
            self._follow(maps)
        pools, settings = list(self.pools.values()), self._settings
        demands = [pool.demand() for pool in pools]
        allowances = budget.divide(
            demands,
            settings.sweep_max_reads_per_second,
            settings.sweep_interval,
            settings.max_report_age / 5,
        )
        for pool, (check_interval, sweep_seconds, rereads) in zip(pools, allowances, strict=True):
            if not (once and pool.inventory.count):
                pool.poll(sessions, sweep_seconds, check_interval, rereads)
        if self._size_test and self.layout and (self._size_test.was_tried or self._was_walked):
            counted = [p.inventory for p in pools if p.inventory.count and not p.job.fault]
            self._size_test.poll(sessions, counted, {i: p.name for i, p in self.pools.items()})
        self._pool_faults.log({pool.name: pool.job.fault.error for pool in pools})
        behind = [pool.name for pool in pools if pool.is_behind]
        self._behind.set(
            f"creates and deletes show late ({some_of(behind)}); raise sweep_max_reads_per_second, "
            "or look for a slow OSD or a CPU limit"
            if behind
            else None
        )

    def _read_layout(self, session: Session, named_pools: Collection[str]) -> None:
        layout = session.read_layout()
        pools = (
            replace(pool, may_hold_images=True) if pool.name in named_pools else pool
            for pool in layout.pools
        )
        maps = _Maps(replace(layout, pools=tuple(pools)), session.topology)
        if counts := self.counts():
            # Here, so that on a large cluster the thread that reports need not spend time on it.
            maps.with_splits(counts)
        self._latest_maps = maps

    def _follow(self, maps: _Maps) -> None:
        layout = maps.layout
        self._incomplete.set("; ".join(layout.problems))
        # By id: a renamed pool keeps its inventory, and one made again under its name starts anew.
        self.pools = {
            pool.id: self.pools.get(pool.id) or self._watch(pool.id, pool.name)
            for pool in layout.pools
            if pool.may_hold_images
        }
        for pool_id, watch in self.pools.items():
            watch.name = layout.pools_by_id[pool_id].name
        self._maps, self.topology, self.layout = maps, maps.topology, layout

    def _watch(self, pool_id: int, name: str) -> PoolWatch:
        inventory = Inventory(pool_id, self._settings.count_trash, self._reads_in_flight)
        return PoolWatch(pool_id, name, inventory, self._runner, self._settings.pending_timeout)

    def _reads_in_flight(self) -> int:
        """The pools that are being read share one window."""
        busy = sum(bool(pool.job.seconds_in_step) for pool in self.pools.values())
        return max(_MIN_READS_IN_FLIGHT, READS_IN_FLIGHT // max(1, busy))
