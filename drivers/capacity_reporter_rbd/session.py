"""The RBD driver: `capacity_reporter.watch.driver.Session` on the real bindings."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager

import rados
import rbd

from capacity_reporter.exception import CephError, ConfigurationError
from capacity_reporter.model.description import Description, LibrbdReading, PoolOptions, Ties
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.mapping import ClusterMapping
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.model.topology import Topology
from capacity_reporter.settings import Login
from capacity_reporter.watch.driver import OpenedImage
from capacity_reporter_rbd import header, librbd, objects, omap
from capacity_reporter_rbd.details import count_watchers, describe, open_image
from capacity_reporter_rbd.id_hints import IdHints
from capacity_reporter_rbd.login import LastingLogin
from capacity_reporter_rbd.map_reader import MapReader
from capacity_reporter_rbd.pool_reader import RbdPoolReader
from capacity_reporter_rbd.snapshot_maps import read_snapshot_use
from capacity_reporter_rbd.ties import read_ties


class RbdSession:
    def __init__(self, login: Login, timeout: float) -> None:
        self._login, self._timeout = LastingLogin(login, timeout), timeout
        self._name = self._login.name
        self.fsid = self._login.fsid
        self.login = login
        self._maps = MapReader(self._login, timeout)
        self._id_hints = IdHints(self._login.new_instance_id)
        self.topology: Topology | None = None

    def _client(self, daemon: str) -> AbstractContextManager[rados.Rados]:
        return self._login.client(daemon)

    @contextlib.contextmanager
    def _namespace(self, pool_id: int, namespace: str = "") -> Iterator[rados.Ioctx]:
        with self._client("an OSD") as client, client.open_ioctx2(pool_id) as ioctx:
            ioctx.set_namespace(namespace)
            yield ioctx

    def read_layout(self, fresh: bool = False) -> Layout:
        layout, self.topology = self._maps.read(fresh)
        return layout

    def read_mapping(self) -> ClusterMapping:
        return self._maps.read_mapping()

    def data_pool(self, pool: str) -> str:
        with self._client("an OSD") as client:
            if not client.pool_exists(pool):
                raise ConfigurationError(
                    f"the cluster has no pool {pool}; set rbd_pool to one from `ceph osd pool ls`"
                )
            data_pool = _librbd_options(client, pool)["rbd_default_data_pool"] or pool
            if not client.pool_exists(data_pool):
                raise ConfigurationError(
                    f"the cluster has no pool {data_pool}; correct rbd_default_data_pool"
                )
            return data_pool

    def pool_options(self, pool: str) -> PoolOptions:
        with self._client("an OSD") as client:
            options = _librbd_options(client, pool)
        limits = {name: n for name, n in header.qos_limits(options.items()).items() if n}
        return PoolOptions(options["rbd_move_to_trash_on_remove"] == "true", limits)

    @contextlib.contextmanager
    def open_pool(self, pool_id: int) -> Iterator[RbdPoolReader]:
        with self._client("an OSD") as client:
            try:
                with client.open_ioctx2(pool_id) as ioctx:
                    yield RbdPoolReader(ioctx, self._name, self._timeout, self._id_hints)
                # Every read of a deleted pool says "no such object", as if it were empty.
                exists = client.pool_reverse_lookup(pool_id) is not None
            except rados.ObjectNotFound:
                exists = False
            if not exists:
                raise CephError("it was deleted; it leaves the reports in about a minute")

    def describe(
        self, pool_id: int, namespace: str, ids: Sequence[str]
    ) -> list[Description | None]:
        with self._namespace(pool_id, namespace) as ioctx:
            return list(describe(ioctx, ids))

    def snapshot_use(
        self, pool_id: int, namespace: str, ids: Sequence[str]
    ) -> list[SnapshotUse | None]:
        with self._namespace(pool_id, namespace) as ioctx:
            return list(read_snapshot_use(ioctx, ids))

    def object_maps(
        self, pool_id: int, namespace: str, lengths: Mapping[str, int]
    ) -> list[bytes | None]:
        with self._namespace(pool_id, namespace) as ioctx:
            wanted = ((f"rbd_object_map.{id_}", length) for id_, length in lengths.items())
            return list(objects.read_each(ioctx, wanted))

    def object_lengths(
        self, pool_id: int, namespace: str, names: Sequence[str]
    ) -> list[int | None]:
        with self._namespace(pool_id, namespace) as ioctx:
            return list(objects.lengths_of(ioctx, names))

    def ties(
        self, pool_id: int, namespace: str, snapshot_ids: Mapping[str, Collection[int]]
    ) -> list[Ties | None]:
        with self._namespace(pool_id, namespace) as ioctx:
            return read_ties(ioctx, snapshot_ids)

    def ask_librbd(
        self, pool_id: int, namespace: str, image_id: str, is_full: bool
    ) -> LibrbdReading | None:
        with self._namespace(pool_id, namespace) as ioctx:
            return librbd.read(ioctx, image_id, is_full)

    def ceph_release(self) -> str:
        with self._client("a monitor") as client:
            _, answer, _ = client.mon_command('{"prefix": "version"}', b"")
        return answer.decode().partition(" (")[0] or "this Ceph release"

    def image_ids(self, pool_id: int, names: Sequence[str]) -> dict[str, str]:
        with self._namespace(pool_id) as ioctx:
            found = omap.look_up(ioctx, "rbd_directory", "name_", names)
        # Each id comes after its length.
        return {name: value[4:].decode() for name, value in found.items()}

    def open_image(self, pool: str, name: str) -> OpenedImage | None:
        with self._client("an OSD") as client, client.open_ioctx(pool) as ioctx:
            return open_image(ioctx, name)

    def count_watchers(self, pool: str, name: str) -> int | None:
        with self._client("an OSD") as client, client.open_ioctx(pool) as ioctx:
            return count_watchers(ioctx, name)


def _librbd_options(client: rados.Rados, pool: str) -> dict[str, str]:
    """librbd's own view: the ceph.conf, the monitors' database, and the pool's overrides."""
    with client.open_ioctx(pool) as ioctx:
        return {option["name"]: option["value"] for option in rbd.RBD().config_list(ioctx)}
