"""What the rest of the program asks of the code that talks to Ceph.

Every call blocks, for no longer than the session's timeout on any one request, and raises
`CephError` when it fails.
"""

from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import stevedore

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model.census import Place
from capacity_reporter.model.description import Description, LibrbdReading, PoolOptions, Ties
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.mapping import ClusterMapping
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.model.topology import Topology
from capacity_reporter.settings import Login

# An image's id, its name, and where it was found. A plain tuple, as there is one for each image.
Entry = tuple[str, str, Place]
# An image's size, and the id of its data pool if it has one.
Header = tuple[int, int | None]


class Unreadable(NamedTuple):
    reason: str
    # False when the fault may hide an image that is still there.
    is_gone: bool


class OpenedImage(NamedTuple):
    size_bytes: int
    snapshots: tuple[str, ...]
    # Whether a client has it open for writing.
    is_watched: bool


class PoolReader(Protocol):
    def namespaces(self) -> list[str]:
        """Every namespace, starting with the default one, whose name is empty.

        A name that is not UTF-8 has surrogates, as a file's would. That namespace cannot be read.
        """

    def version(self, namespace: str) -> Hashable:
        """A value that changes whenever an image is added, renamed, moved or removed."""

    def has_same_directory(self, namespace: str, version: Hashable) -> bool:
        """Whether nothing but the trash has changed since `version`. It costs half as much."""

    def entries(self, namespace: str) -> Generator[list[Entry], None, None]:
        """Every image, a page at a time. One that moves may come again: the last entry holds."""

    def entries_between(
        self, namespace: str, after: str, until: str | None, expected: int
    ) -> Generator[list[Entry], None, None]:
        """As `entries`, for the ids after one and up to another. About `expected` are there."""

    def new_id_hints(self) -> Sequence[str]:
        """Ids that images made just now are likely to be next to."""

    def headers(
        self, namespace: str, image_ids: Sequence[str], reads_in_flight: int
    ) -> Iterator[Header | Unreadable]:
        """One result for each id, in order."""


class Session(Protocol):
    """One client's connection to one cluster, safe to use from several threads."""

    fsid: str
    login: Login
    # The disks behind the last `read_layout`.
    topology: Topology | None

    def read_layout(self, fresh: bool = False) -> Layout:
        """The pools and disks, and how full they are.

        With `fresh`, nothing comes from an earlier read: the mapping is fetched too, and the read
        fails if Ceph does not tell what counts against the quotas.
        """

    def read_mapping(self) -> ClusterMapping:
        """Every placement group, now. It fails if CRUSH has changed since `read_layout`."""

    def data_pool(self, pool: str) -> str:
        """The pool where this client's new images in `pool` would keep their data."""

    def pool_options(self, pool: str) -> PoolOptions: ...

    def open_pool(self, pool_id: int) -> AbstractContextManager[PoolReader]: ...

    def describe(
        self, pool_id: int, namespace: str, ids: Sequence[str]
    ) -> list[Description | None]:
        """One for each image id, in order: None if it is gone, damaged or of format 1."""

    def snapshot_use(
        self, pool_id: int, namespace: str, ids: Sequence[str]
    ) -> list[SnapshotUse | None]:
        """As `describe`. None too unless the image and each snapshot has a valid fast-diff."""

    def object_maps(
        self, pool_id: int, namespace: str, lengths: Mapping[str, int]
    ) -> list[bytes | None]:
        """For each image id, that much of its object map. None if it has none."""

    def object_lengths(
        self, pool_id: int, namespace: str, names: Sequence[str]
    ) -> list[int | None]:
        """For each object, how far it reaches. None if it does not exist."""

    def ties(
        self, pool_id: int, namespace: str, snapshot_ids: Mapping[str, Collection[int]]
    ) -> list[Ties | None]:
        """For each image id, with the clones of those snapshots. None if any of them is gone."""

    def ask_librbd(
        self, pool_id: int, namespace: str, image_id: str, is_full: bool
    ) -> LibrbdReading | None:
        """librbd's own reading: the size, and the rest if `is_full`. None if it gives none."""

    def ceph_release(self) -> str:
        """As a monitor gives it, such as `ceph version 18.2.7`."""

    def image_ids(self, pool_id: int, names: Sequence[str]) -> dict[str, str]:
        """By name, the ids of those images that the default namespace lists now."""

    def open_image(self, pool: str, name: str) -> OpenedImage | None:
        """A fresh look at one image of the default namespace, if it exists."""

    def count_watchers(self, pool: str, name: str) -> int | None:
        """How many clients have that image open for writing. None if it does not exist."""


Connect = Callable[[Login, float], Session]


def load() -> Connect:
    def explain(_manager: object, _entry_point: object, error: BaseException) -> None:
        raise CapacityReporterError(
            f"Ceph's Python bindings cannot be imported ({error}); install python3-rados and "
            "python3-rbd, and link both modules into this Python environment"
        ) from None

    manager: stevedore.DriverManager[Session] = stevedore.DriverManager(
        "capacity_reporter.drivers", "rbd", on_load_failure_callback=explain
    )
    connect: Connect = manager.extensions[0].plugin
    return connect
