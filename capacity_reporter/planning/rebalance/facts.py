"""What a plan is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from capacity_reporter.cloud.records import Catalog, Volume
from capacity_reporter.driver import Details
from capacity_reporter.report import Report
from capacity_reporter.settings import Settings
from capacity_reporter.watch.snapshot import ImageRecord


@dataclass(frozen=True)
class Limits:
    """What the operator asked for."""

    target_ratio: float | None = None
    max_moves: int | None = None
    max_bytes: int | None = None
    excluded_projects: frozenset[str] = frozenset()
    excluded_volumes: frozenset[str] = frozenset()
    # Backends to empty, each as `host@section`. No other volume moves then.
    drained: frozenset[str] = frozenset()
    includes_attached: bool = False
    crosses_clusters: bool = False


@dataclass(frozen=True)
class Facts:
    # By fsid.
    reports: Mapping[str, Report]
    catalog: Catalog
    volumes: Sequence[Volume]
    # By volume id, every image that has the volume's name. A healthy volume has one.
    images: Mapping[str, Sequence[ImageRecord]]
    details: Mapping[ImageRecord, Details | None] = field(default_factory=dict)
    # The ids of the volumes that have a snapshot in Cinder.
    snapshotted: frozenset[str] = frozenset()
    # By fsid and pool name, where our own key's new images would keep their data. It stands in for
    # the route of a backend that no cinder.conf described.
    data_pools: Mapping[tuple[str, str], str] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
