"""Reading a cluster's layout with as few commands as will do.

Every command writes a line to the audit log through Paxos, and one for the manager writes two.
`osd dump` and `pg dump` also hold a lock for as long as it takes to visit every placement group.
"""

import contextlib
import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import rados

from capacity_reporter.exception import CephError
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.mapping import ClusterMapping
from capacity_reporter.model.osd_use import OsdUse, pack_use
from capacity_reporter.model.topology import Topology
from capacity_reporter_rbd import maps, pg_mapping
from capacity_reporter_rbd.cluster_mapping import cluster_mapping
from capacity_reporter_rbd.errors import describe
from capacity_reporter_rbd.login import LastingLogin
from capacity_reporter_rbd.pg_mapping import PgMapping
from capacity_reporter_rbd.pool_stats import PoolStats, parse_pool_stats

_MONITOR = "a monitor"
_MANAGER = "the Ceph manager"
# While nothing moves data, the mapping is fetched at every fifth read.
_READS_PER_MAPPING = 5


@dataclass(frozen=True)
class _Failures:
    """Those of one command, in a row."""

    count: int = 0
    cause: str = ""

    def after(self, error: CephError) -> "_Failures":
        return _Failures(self.count + 1, str(error))

    @property
    def is_lasting(self) -> bool:
        """One failure is common while a manager starts, and the last answer serves meanwhile."""
        return self.count > 1


class MapReader:
    """Reads a cluster's maps and statistics, and keeps the maps for as long as they hold."""

    def __init__(self, login: LastingLogin, timeout: float) -> None:
        self._login, self._timeout = login, timeout
        self._osd_map: Any = None
        self._crush_map: Any = None
        self._crush_version: int | None = None
        self._sizes: dict[int, int] = {}
        self._reserved: dict[int, int] = {}
        self._use: dict[int, OsdUse] = {}
        self._mapping = PgMapping()
        self._mapped_for: object = None
        # Data has been moved since the last dump that succeeded.
        self._mapping_is_outdated = False
        self._pool_stats: dict[int, PoolStats] | None = None
        self._mapping_failures = self._stats_failures = _Failures()
        self._reads_until_mapping = 0
        self._has_failed = False
        self._built: tuple[Layout, Topology] | None = None

    def read(self, fresh: bool = False) -> tuple[Layout, Topology]:
        """Read the pools and disks as they are now. Raises `CephError`.

        The placement groups are read again only when they are due, unless `fresh` is set.
        """
        started = time.monotonic()
        if self._has_failed:
            # So that retries fetch no map while the manager is away.
            self._command("osd stat")
            self._command("pg stat", _MANAGER)
        self._has_failed = True
        self._read_maps()
        self._read_osds(fresh)
        layout, topology = self._built = self._built or self._build()
        df = self._command("df")
        if not any(self._sizes.values()) or not df["stats"]["total_bytes"]:
            self._reads_until_mapping = 0
            raise CephError("Ceph knows no OSD's size yet; wait, or look at `ceph osd df`")
        has_quota = any(pool.quota_bytes for pool in layout.pools)
        self._read_pool_stats(fresh, is_needed=fresh and has_quota)
        written = (pool["id"] for pool in df["pools"] if pool["stats"]["stored"])
        clones = self._count_clones(written) if self._pool_stats is None else None
        layout = maps.with_statistics(layout, df, clones, self._pool_stats)
        problems = (*layout.problems, *self._problems(has_quota))
        self._has_failed = False
        layout = replace(layout, read_at=started, osd_use=pack_use(self._use), problems=problems)
        return maps.with_cache_tiers(layout), topology

    def read_mapping(self) -> ClusterMapping:
        """Read where every placement group is, for working out what a loss of disks would do.

        It is read anew, as a service that kept every group would grow with the cluster.
        """
        known = self._crush_version
        self._read_maps()
        if known not in (None, self._crush_version):
            raise CephError("the CRUSH map changed while the cluster was read; try again")
        dump = self._output("pg dump", _MANAGER, dumpcontents=["pgs_brief"])
        try:
            return cluster_mapping(self._osd_map, self._crush_map, dump)
        except (LookupError, TypeError, ValueError, msgspec.MsgspecError) as error:
            raise CephError(
                f"Ceph's maps are not understood ({error!r:.100}); please report this as a bug"
            ) from error

    def _build(self) -> tuple[Layout, Topology]:
        layout, topology = maps.layout_and_topology(
            self._osd_map, self._crush_map, self._sizes, self._reserved, self._mapping
        )
        # The monitors send their configuration to every client, so this takes no command.
        with self._login.client(_MONITOR) as client:
            target = client.conf_get("mon_target_pg_per_osd")
        return layout, replace(topology, target_pgs_per_osd=int(target)) if target else topology

    def _problems(self, has_quota: bool) -> Iterator[str]:
        if self._mapping_failures.is_lasting:
            result = "expected" if self._mapping_is_outdated else "as it last was"
            cause = self._mapping_failures.cause
            yield f"`pg dump` keeps failing, so the placement is {result}: {cause}"
        if self._stats_failures.is_lasting:
            result = "the quotas' use is unknown" if has_quota else "snapshots are counted roughly"
            cause = self._stats_failures.cause
            yield f"`pg dump pools` keeps failing, so {result}: {cause}"

    def _read_maps(self) -> None:
        if self._osd_map is None or self._osd_map["epoch"] != self._command("osd stat")["epoch"]:
            self._osd_map, self._built = self._command("osd dump"), None
        # Every RBD snapshot makes a new epoch, but few epochs change CRUSH.
        if self._crush_version != self._osd_map["crush_version"]:
            self._crush_map = self._command("osd crush dump")
            self._crush_version = self._osd_map["crush_version"]

    def _read_osds(self, fresh: bool) -> None:
        # First, since with no manager the monitors go on serving a `df` that no longer moves.
        osd_df = self._command("osd df", _MANAGER)
        self._use = maps.osd_use(osd_df, self._use)
        state = pg_mapping.what_moves_data(self._osd_map)
        has_changed = state != self._mapped_for
        self._reads_until_mapping -= 1
        if not (fresh or has_changed) and self._reads_until_mapping > 0:
            return
        self._sizes = maps.osd_sizes(osd_df, self._sizes)
        self._reserved = maps.reserved_bytes(osd_df, self._reserved)
        self._mapping_is_outdated |= has_changed
        self._read_mapping(fresh)
        # The manager learns of a change, and of a new OSD's size, some time after the monitors.
        is_lagging = (has_changed and self._mapped_for is not None) or any(
            osd["up"] and not self._sizes.get(osd["osd"]) for osd in self._osd_map["osds"]
        )
        is_due_again = is_lagging or self._mapping_failures.count
        self._reads_until_mapping = 1 if is_due_again else _READS_PER_MAPPING
        self._mapped_for, self._built = state, None

    def _read_mapping(self, fresh: bool) -> None:
        try:
            dump = self._output("pg dump", _MANAGER, dumpcontents=["pgs_brief"])
        except CephError as error:
            self._mapping_failures = self._mapping_failures.after(error)
            if self._mapping_is_outdated and (fresh or self._mapping_failures.is_lasting):
                self._mapping = PgMapping()
            return
        self._mapping, earlier = PgMapping(dump, self._osd_map), self._mapping
        self._mapping_failures, self._mapping_is_outdated = _Failures(), False
        self._mapping.keep_splitting_pools_of(earlier)
        if any(osd["weight"] and not osd["up"] for osd in self._osd_map["osds"]):
            self._mapping.keep_whole_pools_of(earlier)

    def _read_pool_stats(self, fresh: bool, is_needed: bool) -> None:
        try:
            dump = self._output("pg dump", _MANAGER, dumpcontents=["pools"])
            self._pool_stats, self._stats_failures = parse_pool_stats(dump), _Failures()
        except CephError as error:
            if is_needed:
                raise
            self._stats_failures = self._stats_failures.after(error)
            if fresh or self._stats_failures.is_lasting:
                self._pool_stats = None

    def _count_clones(self, pool_ids: Iterable[int]) -> dict[int, int]:
        """Count the objects that only snapshots hold, by pool id, for when `pg dump pools` fails.

        A pool's statistics are a request to a monitor, but not a command.
        """
        clones = {}
        with self._login.client(_MONITOR) as client:
            for pool_id in pool_ids:
                with (
                    contextlib.suppress(rados.ObjectNotFound),
                    client.open_ioctx2(pool_id) as ioctx,
                ):
                    clones[pool_id] = ioctx.get_stats()["num_object_clones"]
        return clones

    def _command(self, prefix: str, daemon: str = _MONITOR) -> Any:
        return maps.parse(self._output(prefix, daemon))

    def _output(self, prefix: str, daemon: str, **arguments: object) -> bytes:
        """Send a command to a monitor, and return its JSON unparsed.

        The monitor passes on the manager's commands, so the key needs no `mgr` capability.
        """
        with self._login.client(daemon, may_wait=daemon == _MONITOR) as client:
            request = json.dumps({"prefix": prefix, "format": "json", **arguments})
            status, output, _ = client.mon_command(request, b"")
            if status:
                raise describe(-status, self._login.name, daemon, self._timeout)
        return bytes(output)
