"""What a plan is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.model.cinder import Catalog, TypeRules, Volume, VolumeSnapshot
from capacity_reporter.model.description import Description, PoolOptions
from capacity_reporter.model.nova import Compute
from capacity_reporter.model.report import Report
from capacity_reporter.settings import Settings
from capacity_reporter.survey.value import Configuration
from capacity_reporter.views.losses.recovery import Recovery
from capacity_reporter.views.rebalance.plan import Move

_USUAL_OPTIONS = PoolOptions()


@dataclass(frozen=True)
class Limits:
    """What the operator asked for."""

    target_ratio: float | None = None
    max_moves: int | None = None
    max_bytes: int | None = None
    excluded_projects: frozenset[str] = frozenset()
    excluded_volumes: frozenset[str] = frozenset()
    # Backends to empty, each as `host@section` or a section's name. No other volume moves then.
    drained: frozenset[str] = frozenset()
    includes_attached: bool = False
    crosses_clusters: bool = False
    # Move the volumes of running servers, where `includes_attached` only prints commands.
    is_live: bool = False
    allows_full_copies: bool = False
    # In a drain, or with `target_use`, the new type for each old one, by name.
    retypes: Mapping[str, str] = field(default_factory=dict, hash=False)
    # Move volumes although users may have asked to keep them together or apart.
    ignores_hints: bool = False
    # From 0 to 1. No OSD is filled beyond it and, unless in a drain, each is brought down to it.
    target_use: float | None = None

    def after(self, moves: Sequence[Move]) -> "Limits":
        """With what is left of `max_moves` and `max_bytes`."""
        copied = sum(move.copy_bytes for move in moves)
        return replace(
            self,
            max_moves=self.max_moves and self.max_moves - len(moves),
            max_bytes=self.max_bytes and self.max_bytes - copied,
        )

    @property
    def relieves_disks(self) -> bool:
        return self.target_use is not None and not self.drained


@dataclass(frozen=True)
class Facts:
    # By fsid.
    reports: Mapping[str, Report]
    catalog: Catalog
    volumes: Sequence[Volume]
    # By volume id, every image that has the volume's name. A healthy volume has one.
    images: Mapping[str, Sequence[ImageRecord]]
    # The ids of the volumes that have a snapshot in Cinder.
    snapshotted: frozenset[str] = frozenset()
    # By fsid and pool name, where our own key's new images would keep their data. It stands in for
    # the route of a backend that no cinder.conf described.
    data_pools: Mapping[tuple[str, str], str] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    descriptions: Mapping[ImageRecord, Description | None] = field(default_factory=dict)
    # Every snapshot that has a clone: its fsid, pool id, image id and own id. None if unknown.
    parents: frozenset[tuple[str, int, str, int]] | None = None
    # The images in a trash that have the name of a volume which is now in another pool.
    trashed_sources: Sequence[ImageRecord] = ()
    pool_options: Mapping[PoolKey, PoolOptions] = field(default_factory=dict)
    configuration: Configuration = field(default_factory=Configuration)
    # For moves that are made now, a backend that `configuration` lacks neither gives nor takes.
    is_applied: bool = False
    # By `host@section`, of those that the scheduler does not list. None if one did not answer.
    storage_protocols: Mapping[str, str | None] = field(default_factory=dict)
    # By Cinder's clock. Only with this are the volumes' copies in flight counted.
    read_at: datetime | None = None
    compute: Compute | None = None
    type_rules: TypeRules | None = None
    # By volume id. Only the next steps use them.
    snapshots: Mapping[str, Sequence[VolumeSnapshot]] = field(default_factory=dict)

    # By fsid. It gives None for a cluster whose placement groups were not read.
    recovery: Callable[[str], Recovery | None] = lambda _fsid: None
    # See `survey.written.densities`.
    densities: Mapping[PoolKey, float] = field(default_factory=dict)
    project_names: Mapping[str, str] = field(default_factory=dict)

    def freed_bytes(self, image: ImageRecord) -> int:
        """What Ceph is likely to free with the image. With no object map, that may be nothing."""
        found = self.descriptions.get(image)
        written = found.written_bytes if found else None
        return round((written or 0) * self.densities.get(image.data_pool_key, 1))

    def description(self, image: ImageRecord) -> Description | None:
        return self.descriptions.get(image)

    def options_of(self, pool: PoolKey) -> PoolOptions:
        return self.pool_options.get(pool, _USUAL_OPTIONS)
