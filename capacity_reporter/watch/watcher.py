"""Every cluster behind a set of backends. The service, the volume driver and `scan` use this."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.fault import Fault
from capacity_reporter.model.census import Census, FaultKind, ReadFault
from capacity_reporter.model.report import Report, Route
from capacity_reporter.model.topology import Topology
from capacity_reporter.settings import Backend, Login, Settings
from capacity_reporter.watch import driver
from capacity_reporter.watch.cluster import ClusterWatch
from capacity_reporter.watch.job import Job, Runner

_RETRY_INTERVAL = 2
_ROUTE_INTERVAL = 10


class _Link:
    """A login, tried until it gives a session."""

    def __init__(self, login: Login, connect: Callable[[], driver.Session], runner: Runner) -> None:
        self.job = Job(str(login), runner)
        self.session: driver.Session | None = None
        self._connect = connect

    def poll(self) -> None:
        if self.session is None and self.job.is_due(_RETRY_INTERVAL):
            self.job.start(self._log_in)

    def _log_in(self) -> None:
        self.session = self._connect()


class _BackendWatch:
    """Finds the pool that gets a backend's data.

    It asks with the backend's own key, since that pool can differ by client.
    """

    def __init__(self, backend: Backend, link: _Link, runner: Runner) -> None:
        self.backend, self.link = backend, link
        self.job = Job(f"backend {backend.name}", runner)
        self.route: Route | None = None

    def poll(self) -> None:
        session = self.link.session
        if session and self.job.is_due(_RETRY_INTERVAL if self.job.fault else _ROUTE_INTERVAL):
            self.job.start(lambda: self._find_route(session))

    def _find_route(self, session: driver.Session) -> None:
        backend = self.backend
        data_pool = session.data_pool(backend.pool)
        self.route = Route(
            backend.name, backend.pool, data_pool, backend.dynamic_total, backend.allowed_ratio
        )

    def is_on(self, fsid: str) -> bool:
        return self.link.session is not None and self.link.session.fsid == fsid

    @property
    def was_tried(self) -> bool:
        return bool(self.route or self.job.fault or self.link.job.fault)


class Watcher:
    """Logs in to the clusters behind some backends, counts their pools, and gives the reports.

    The service calls `poll` every second, and a command calls `walk_once`.
    """

    def __init__(
        self,
        settings: Settings,
        backends: Sequence[Backend] = (),
        logins: Sequence[Login] = (),
        named_pools: Collection[str] = (),
        runner: Runner | None = None,
        connect: driver.Connect | None = None,
        tests_itself: bool = False,
    ) -> None:
        """One that `tests_itself` compares a few sizes with librbd's before it reports them."""
        self._tests_itself = tests_itself
        self.settings = settings
        self.backends = tuple(backends)
        self._named_pools = named_pools
        self._runner = runner or Runner()
        self._connect = connect or driver.load()
        # Only cinder-volume knows which cluster a replicated backend uses now, so all are reported.
        # The scheduler picks by the fsid in the backend's `location_info`.
        own = {backend.login for backend in backends}
        targets = {login for backend in backends for login in backend.replication_targets}
        backends = [
            replace(backend, login=login)
            for backend in backends
            for login in (backend.login, *backend.replication_targets)
        ]
        logins = [*logins, *(backend.login for backend in backends)]
        if settings.ceph_user:
            user, keyring = settings.ceph_user, settings.ceph_keyring
            logins = [*(replace(login, user=user, keyring=keyring) for login in logins), *logins]
            own |= {replace(login, user=user, keyring=keyring) for login in own}
            targets |= {replace(login, user=user, keyring=keyring) for login in targets}
        elif settings.ceph_keyring:
            raise ConfigurationError("ceph_keyring is set without ceph_user; set both, or neither")
        self._standby = targets - own
        self._once = False
        self.clusters: dict[str, ClusterWatch] = {}
        self._begin(logins, backends)

    def _begin(self, logins: Sequence[Login], backends: Sequence[Backend]) -> None:
        self._links = {login: self._link(login) for login in logins}
        self._backends = [_BackendWatch(b, self._links[b.login], self._runner) for b in backends]
        self._reported: set[str] = set()
        self.clusters = {}

    def _link(self, login: Login) -> _Link:
        return _Link(login, lambda: self._connect(login, self.settings.ceph_timeout), self._runner)

    def poll(self) -> None:
        """Start the work that is due, and return at once."""
        self._runner.threads.relieve()
        self._fail_stuck_jobs()
        sessions: dict[str, list[driver.Session]] = {}
        for link in self._links.values():
            link.poll()
            if link.session:
                sessions.setdefault(link.session.fsid, []).append(link.session)
        for backend in self._backends:
            backend.poll()
        for fsid, keys in sessions.items():
            if fsid not in self.clusters:
                self.clusters[fsid] = ClusterWatch(
                    fsid, self.settings, self._runner, self._tests_itself
                )
            self.clusters[fsid].poll(
                keys, {*self._backend_pools(fsid), *self._named_pools}, self._once
            )

    def reports(self) -> dict[str, Report]:
        """Return each cluster's report by fsid, once its first walks have all ended."""
        return {fsid: report for fsid, report, _ in self._ready_clusters()}

    def _ready_clusters(self) -> Iterator[tuple[str, Report, Topology | None]]:
        for fsid, cluster in list(self.clusters.items()):
            if cluster.layout and (fsid in self._reported or cluster.was_tried):
                self._reported.add(fsid)
                routes = (b.route for b in self._backends if b.route and b.is_on(fsid))
                layout, topology = cluster.placed(counts := cluster.counts())
                yield fsid, Report(layout, counts, tuple(routes)), topology

    def sessions(self, fsid: str) -> list[driver.Session]:
        """Every login to one cluster. Each may be able to read other pools."""
        found = (link.session for link in self._links.values())
        return [session for session in found if session and session.fsid == fsid]

    def clusters_by_backend(self) -> dict[tuple[str, str | None], str]:
        """Each fsid, by a backend's name and the `backend_id` of a replication target, or None."""
        return {
            (backend.name, None if login is backend.login else login.cluster_name): session.fsid
            for backend in self.backends
            for login in (backend.login, *backend.replication_targets)
            if (session := self._links[login].session)
        }

    def census(self, with_images: bool = False) -> Census:
        """Return all that is known now, as a value that never changes. Any thread may call this."""
        pools = {
            (fsid, pool_id): pool
            for fsid, cluster in list(self.clusters.items())
            for pool_id, pool in cluster.pools.items()
        }
        images = (
            image
            for (fsid, _), pool in pools.items()
            if with_images and pool.inventory.count
            for image in pool.inventory.records(fsid)
        )
        walks = {key: pool.walk() for key, pool in pools.items()}
        ready = list(self._ready_clusters())
        reports = {fsid: report for fsid, report, _ in ready}
        topologies = {fsid: topology for fsid, _, topology in ready if topology}
        return Census(reports, walks, tuple(self._read_faults()), tuple(images), topologies)

    def _read_faults(self) -> Iterator[ReadFault]:
        for login, link in self._links.items():
            if error := link.job.fault.error:
                yield ReadFault(FaultKind.LOGIN, str(login), error, login in self._standby)
        for watch in self._backends:
            if error := watch.job.fault.error:
                is_standby = watch.backend.login in self._standby
                yield ReadFault(FaultKind.BACKEND, watch.backend.name, error, is_standby)
        for fsid, cluster in list(self.clusters.items()):
            yield from cluster.read_faults(self._backend_pools(fsid))

    def _backend_pools(self, fsid: str) -> set[str]:
        return {watch.backend.pool for watch in self._backends if watch.is_on(fsid)}

    def _jobs(self) -> Iterator[Job]:
        yield from (link.job for link in self._links.values())
        yield from (backend.job for backend in self._backends)
        for cluster in list(self.clusters.values()):
            yield from cluster.jobs()

    def faults(self) -> list[Fault]:
        return [job.fault for job in self._jobs() if job.fault]

    def last_progress_at(self) -> float:
        """When the job that has been stuck longest last moved.

        A pool that was never counted is left out. A new worker would hang there as well, after
        losing the counts of all the others.
        """
        pools = (pool for cluster in self.clusters.values() for pool in cluster.pools.values())
        hopeless = {pool.job for pool in pools if not pool.inventory.count}
        running = (job for job in self._jobs() if job.running and job not in hopeless)
        return min((job.progress_at for job in running), default=time.monotonic())

    def lateness(self) -> float:
        """The age of the oldest count among the pools that Ceph is answering for."""
        pools = (pool for cluster in self.clusters.values() for pool in cluster.pools.values())
        return max((pool.seconds_since_check for pool in pools if not pool.job.fault), default=0)

    def walk_once(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """Poll until everything was tried once. A second call reads everything again."""
        if self._once:
            self._runner = Runner(self._runner.offload)
            self._begin(list(self._links), [watch.backend for watch in self._backends])
        self._once = True
        while True:
            self._runner.job_finished.clear()
            # Judged before the poll, which takes in whatever these links have brought.
            linked = all(link.session or link.job.fault for link in self._links.values())
            self.poll()
            routed = all(backend.was_tried for backend in self._backends)
            if linked and routed and all(cluster.was_tried for cluster in self.clusters.values()):
                break
            on_progress()
            self._runner.job_finished.wait(0.1)
            # With many pools, one ends every millisecond, and a poll visits them all.
            time.sleep(0.01)
        self._runner.cancelled.set()

    def _fail_stuck_jobs(self) -> None:
        # librados has waits that none of its timeouts cover. They are named before the watchdog
        # acts, so that the other pools are reported.
        timeout, longest = self.settings.ceph_timeout, self.settings.watchdog_timeout / 2
        for job in self._jobs():
            limit = min(timeout * job.requests_per_step + 3, longest)
            if job.seconds_in_step > limit and not job.fault:
                job.fault.set(f"Ceph gave no answer in {limit:g} s; look at `ceph health detail`")

    def stop(self, timeout: float) -> None:
        """Cancel every walk, and wait that long for the reads in flight."""
        self._runner.cancelled.set()
        deadline = time.monotonic() + timeout
        while any(job.running for job in self._jobs()) and time.monotonic() < deadline:
            time.sleep(0.02)
