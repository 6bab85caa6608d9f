"""What a watcher knows at one moment. It never changes, so any thread may read it."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Topology
from capacity_reporter.text import one_safe_line, some_of

# A cluster's fsid and a pool's id.
PoolKey = tuple[str, int]


class Place(enum.Enum):
    LISTED = "listed"
    TRASH = "trash"
    REMOVING = "removing"
    MIGRATION_SOURCE = "migration source"

    # Each lookup of an image hashes its place, and Enum's own hash is written in Python.
    __hash__ = object.__hash__


class FaultKind(enum.Enum):
    LOGIN = "login"
    BACKEND = "backend"
    CLUSTER = "cluster"
    POOL = "pool"


@dataclass(frozen=True)
class ReadFault:
    """Something that cannot be read now."""

    kind: FaultKind
    name: str
    error: CapacityReporterError
    # No backend depends on it: it is a pool that only shares disks, or a replication target.
    is_neighbour: bool = False


@dataclass(frozen=True)
class Walk:
    """How the reading of one pool is going."""

    images_seen: int
    is_counted: bool
    has_fault: bool
    first_seconds: float | None
    last_seconds: float | None


class ImageRecord(NamedTuple):
    fsid: str
    pool_id: int
    namespace: str
    id: str
    name: str
    size_bytes: int
    # The pool that gets its data: its own, unless it has a data pool.
    data_pool_id: int
    place: Place

    @property
    def pool_key(self) -> PoolKey:
        return self.fsid, self.pool_id

    @property
    def data_pool_key(self) -> PoolKey:
        return self.fsid, self.data_pool_id


@dataclass(frozen=True)
class Census:
    # By fsid. A cluster is left out until its first walks have all ended.
    reports: Mapping[str, Report]
    walks: Mapping[PoolKey, Walk]
    faults: tuple[ReadFault, ...]
    # Those of every counted pool, if they were asked for.
    images: tuple[ImageRecord, ...] = ()
    # By fsid.
    topologies: Mapping[str, Topology] = field(default_factory=dict)


def fault_lines(faults: Iterable[ReadFault]) -> Iterator[tuple[ReadFault, str]]:
    """One line for all faults of one kind and cause, each with the first of them."""
    alike: dict[object, list[ReadFault]] = {}
    for fault in faults:
        alike.setdefault((fault.kind, fault.is_neighbour, str(fault.error)), []).append(fault)
    for first, *others in alike.values():
        noun = "" if first.kind is FaultKind.LOGIN else first.kind.value + "s" * bool(others)
        names = some_of([fault.name for fault in (first, *others)])
        yield first, one_safe_line(f"{noun} {names}: {first.error}".lstrip())
