"""A cloud as it was read once. Every view is a pure function of this."""

import enum
import functools
import shlex
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import TypeVar

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model import extra_specs
from capacity_reporter.model.census import ImageRecord, PoolKey, ReadFault, Walk
from capacity_reporter.model.cinder import Catalog, ProjectQuota, TypeRules, Volume, VolumeSnapshot
from capacity_reporter.model.description import Description, PoolOptions, Ties
from capacity_reporter.model.holdings import Backup, GlanceImage
from capacity_reporter.model.mapping import ClusterMapping
from capacity_reporter.model.nova import Compute
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Topology
from capacity_reporter.settings import DEFAULT_NAME_TEMPLATE, service_of
from capacity_reporter.survey.owners import Owners

T = TypeVar("T")
# After so long, a detached volume that is unchanged is worth asking about.
IDLE_DAYS = 90


def utc_now() -> datetime:
    return datetime.fromtimestamp(time.time(), timezone.utc)


def is_in_the_future(taken_at: datetime, now: datetime) -> bool:
    """By more than any two hosts' clocks should differ."""
    return taken_at - now > timedelta(hours=1)


class Part(enum.Enum):
    """What a survey may hold besides its pools and disks. The values are names of its fields."""

    IMAGES = "images"
    DESCRIPTIONS = "descriptions"
    MAPPINGS = "mappings"
    VOLUMES = "volumes"
    PROJECT_NAMES = "project_names"
    BACKENDS = "backends"
    VOLUME_SNAPSHOTS = "volume_snapshots"
    COMPUTE = "compute"
    TYPE_RULES = "type_rules"
    SECOND_LOOK = "second_look"
    SNAPSHOT_USE = "snapshot_use"
    GLANCE_IMAGES = "glance_images"
    BACKUPS = "backups"
    RECHECK = "recheck"
    QUOTAS = "quotas"


CEPH_PARTS = frozenset({Part.IMAGES, Part.DESCRIPTIONS, Part.SNAPSHOT_USE, Part.MAPPINGS})
OWNER_PARTS = frozenset(
    {Part.VOLUMES, Part.PROJECT_NAMES, Part.COMPUTE, Part.GLANCE_IMAGES, Part.BACKUPS}
)
# The parts that a cloud need not have, with the service that each comes from.
OPTIONAL_SERVICES = {Part.COMPUTE: "compute", Part.GLANCE_IMAGES: "image", Part.BACKUPS: "backup"}


@dataclass(frozen=True)
class Configuration:
    """What the views need of a cinder.conf. It names no file, user or key."""

    # With `% volume.name_id`, the name of a volume's image.
    name_template: str = DEFAULT_NAME_TEMPLATE
    count_trash: bool = True
    ratio_offsets: Mapping[str, float] = field(default_factory=dict)
    avoid_backends: tuple[str, ...] = ()
    # All three by `host@section`. The first has every backend that the files describe.
    volume_drivers: Mapping[str, str] = field(default_factory=dict)
    disk_geometries: Mapping[str, str] = field(default_factory=dict)
    # Those with `rbd_max_clone_depth = 0`. None in an older capture, which lacks the next too.
    copying_clones: tuple[str, ...] | None = None
    # The scheduler's filters that follow a user's hints.
    hint_filters: tuple[str, ...] = ()


@dataclass(frozen=True)
class BackendPool:
    """A pool that holds volumes, or that a backend lists its images in."""

    fsid: str
    id: int
    options: PoolOptions
    # Where our own key's new images would keep their data. None if a cinder.conf has told.
    data_pool: str | None = None


@dataclass(frozen=True)
class CinderBackends:
    catalog: Catalog
    pools: tuple[BackendPool, ...] = ()
    # Both by `host@section`. The first has those that the scheduler does not list, with None for
    # one that did not answer.
    storage_protocols: Mapping[str, str | None] = field(default_factory=dict)
    # The fsid and the name of the pool that each uses now.
    homes: Mapping[str, tuple[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class SecondLook:
    """What was read again, later, so that nothing is accused for changing between two reads."""

    # None if the first look raised no doubt.
    survey: "Survey | None" = None
    # Of the images in doubt, those that a client had open.
    watched: frozenset[ImageRecord] = frozenset()


@dataclass(frozen=True)
class Recheck:
    """What was asked, after all else was read, about each thing that seemed to be left over."""

    # Without the images that had gone by then, or had lost a snapshot.
    ties: tuple[tuple[ImageRecord, Ties], ...] = ()
    # The ids that were in no listing, and that their service then denied knowing.
    gone: frozenset[str] = frozenset()
    # Why a service did not say.
    problems: tuple[str, ...] = ()


@dataclass(frozen=True)
class Addresses:
    """The options that lead other programs to the cloud that was read."""

    # By fsid.
    rbd: Mapping[str, tuple[str, ...]]
    openstack: tuple[str, ...] = ()
    # For our own commands: those that find Ceph, and `--host-config`.
    ours: tuple[str, ...] = ()
    other_hosts: tuple[str, ...] = ()

    def our_command(self, name: str, *words: str) -> str:
        login = self.openstack if name in ("audit", "reclaim", "rebalance", "report") else ()
        hosts = self.other_hosts if name == "rebalance" else ()
        return shlex.join(["capacity-reporter", name, *words, *self.ours, *hosts, *login])


@dataclass(frozen=True, eq=False, repr=False)
class Survey:
    """A cloud as it was read once. A part that is None was not read: it is unknown, not empty."""

    # When the reading began.
    taken_at: datetime
    configuration: Configuration
    # Both by fsid. A cluster that could not be read is left out, and named in `faults`.
    reports: Mapping[str, Report]
    topologies: Mapping[str, Topology]
    walks: Mapping[PoolKey, Walk]
    faults: tuple[ReadFault, ...]
    # Why a part that was asked for is missing.
    problems: tuple[str, ...] = ()
    # The same, by the part's name, for one that a command can do without.
    absences: Mapping[str, str] = field(default_factory=dict)
    # Those of every counted pool. They were read before anything of OpenStack's.
    images: tuple[ImageRecord, ...] | None = None
    # None for an image that was gone by then, or cannot be read.
    descriptions: Mapping[ImageRecord, Description | None] | None = None
    volumes: tuple[Volume, ...] | None = None
    # By id. Empty if Keystone does not list them.
    project_names: Mapping[str, str] | None = None
    backends: CinderBackends | None = None
    volume_snapshots: tuple[VolumeSnapshot, ...] | None = None
    compute: Compute | None = None
    type_rules: TypeRules | None = None
    second_look: SecondLook | None = None
    # By fsid. A cluster whose placement groups could not be read is left out.
    mappings: Mapping[str, ClusterMapping] | None = None
    # For the described images that have snapshots. None for one without a valid fast-diff.
    snapshot_use: Mapping[ImageRecord, SnapshotUse | None] | None = None
    glance_images: tuple[GlanceImage, ...] | None = None
    backups: tuple[Backup, ...] | None = None
    recheck: Recheck | None = None
    # By project id. A project that Cinder failed on is left out, and named in `absences`.
    quotas: Mapping[str, ProjectQuota] | None = None
    # A capture does not keep these: what it says is too old to act on.
    addresses: Addresses | None = None
    # Nor these: why each other capture in the same directory could not be used.
    skipped_files: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Survey of {', '.join(self.reports)} at {self.taken_at:%Y-%m-%d %H:%M:%S %Z}>"

    @property
    def counted_at(self) -> datetime:
        """`taken_at`, as the answers give it."""
        return self.taken_at.astimezone(timezone.utc).replace(microsecond=0)

    @functools.cached_property
    def pool_names(self) -> Mapping[PoolKey, str]:
        reports = self.reports.items()
        return {(fsid, p.id): p.name for fsid, each in reports for p in each.layout.pools}

    @functools.cached_property
    def pools_by_type(self) -> Mapping[str, set[tuple[str, str] | None]]:
        """For each volume type, the fsid and the name of each pool that its new data may go to.

        None stands for a backend that is not in the clusters that were read.
        """
        backends = self.need(self.backends)
        homes = dict(backends.homes)
        for fsid, report in self.reports.items():
            own = (route for route in report.routes if homes.get(route.backend, (fsid,))[0] == fsid)
            homes |= {route.backend: (fsid, route.data_pool) for route in own}
        return {
            name: {
                homes.get(service_of(backend))
                for backend, capabilities in backends.catalog.capabilities.items()
                if extra_specs.satisfies(capabilities, specs)
            }
            for name, specs in backends.catalog.extra_specs.items()
        }

    @functools.cached_property
    def pool_keys(self) -> Mapping[tuple[str, str], PoolKey]:
        """By the fsid and the name of each pool."""
        return {(key[0], name): key for key, name in self.pool_names.items()}

    def counted_homes(self, homes: Mapping[str, tuple[str, str]]) -> dict[str, PoolKey]:
        """Those of `CinderBackends.homes` whose pool was counted."""
        keys = {p: key for p, key in self.pool_keys.items() if key[1] in self.reports[p[0]].counts}
        return {backend: keys[pool] for backend, pool in homes.items() if pool in keys}

    @functools.cached_property
    def owners(self) -> Owners:
        return Owners(self)

    def has(self, parts: Iterable[Part]) -> bool:
        return all(getattr(self, part.value) is not None for part in parts)

    def need(self, part: T | None) -> T:
        """One of its own parts, or an error that says how to get it."""
        if part is not None:
            return part
        if self.images is None or (self.descriptions is None and self.volumes is not None):
            raise ConfigurationError(f"{self._lacks('the RBD images')}; read them too")
        raise ConfigurationError(
            f"{self._lacks('what OpenStack knows')}; take it again with an admin's login, from "
            "--os-cloud or OS_*"
        )

    def _lacks(self, what: str) -> str:
        cause = f" ({self.problems[0].partition(';')[0]})" if self.problems else ""
        return f"this reading of the cloud lacks {what}{cause}"
