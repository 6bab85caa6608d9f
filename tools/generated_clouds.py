"""A cloud that is only described, for the rebalancer's unit tests and its benchmark."""

import math
import random
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Catalog, Service, Volume
from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.description import Description, PoolOptions
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.report import Report, Route
from capacity_reporter.settings import service_of
from capacity_reporter.survey.value import BackendPool, CinderBackends, Configuration, Survey
from capacity_reporter.text import GIB
from capacity_reporter.usage.fill import Fill
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.plan import Move, Plan
from capacity_reporter.views.rebalance.surveyed import facts_of
from tools.generated_maps import FULL_RATIO, Disk, PoolPlan, layout_of

_SIZES_GB = (10, 10, 20, 20, 40, 50, 100, 200, 500)
_DRIVER = "cinder.volume.drivers.rbd.RBDDriver"
_OBJECT_BYTES = 4 * 2**20
# Beta distributions of the part of a volume that is written, with means of 0.3 and 0.5.
MOSTLY_EMPTY = (0.6, 1.4)
HALF_WRITTEN = (6.0, 6.0)


@dataclass
class Described:
    """Every pool has a backend `host@POOL#RBD`. Tests change the fields as they need."""

    layouts: Sequence[Layout]
    volumes: dict[str, Volume] = field(default_factory=dict)
    # By volume id: what its image is like. A volume that is not here has no image.
    details: dict[str, Description] = field(default_factory=dict)
    extra_specs: dict[str, dict[str, str]] = field(default_factory=lambda: {"default": {}})
    # What is in Ceph besides each volume's own image.
    other_images: dict[ImageRecord, Description] = field(default_factory=dict)
    # Other values for fields of the survey, and of its configuration.
    parts: dict[str, Any] = field(default_factory=dict)
    configured: dict[str, Any] = field(default_factory=dict)
    # By the id of a pool.
    pool_options: dict[int, PoolOptions] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._pools = {p.name: (layout.fsid, p.id) for layout in self.layouts for p in layout.pools}
        # All by the name of the backend's section.
        self.services: dict[str, Service] = {}
        self.capabilities: dict[str, dict[str, Any]] = {}
        self.data_pools: dict[str, str] = {}
        self.protocols: dict[str, str | None] = {}
        self._pool_of: dict[str, str] = {}
        for pool in self._pools:
            self.add_backend(pool, pool)

    def add_backend(self, section: str, pool: str) -> None:
        self._pool_of[backend(section)] = pool
        self.services[section] = Service(f"host@{section}", f"host@{section}", "nova")
        self.capabilities[section] = {
            "volume_backend_name": section,
            "storage_protocol": "ceph",
            "location_info": f"ceph:/etc/ceph/ceph.conf:{self._pools[pool][0]}:cinder:{pool}",
            "total_capacity_gb": 2**20,
            "free_capacity_gb": 2**20,
            "allocated_capacity_gb": 0,
            "reserved_percentage": 0,
            "max_over_subscription_ratio": "20.0",
        }

    def add(self, section: str, size_gb: int, written_gb: float | None = 0, **fields: Any) -> str:
        id_, size = str(uuid.UUID(int=len(self.volumes))), size_gb * GIB
        volume = Volume(id_, id_, "project", size, "available", backend(section))
        usual: dict[str, Any] = {"volume_type": "default", "availability_zone": "nova"}
        self.volumes[id_] = replace(volume, **usual | fields)
        written = None if written_gb is None else round(written_gb * GIB)
        self.details[id_] = Description(size, written)
        return id_

    def make(self, moves: Sequence[Move]) -> None:
        for move in moves:
            volume = self.volumes[move.volume_id]
            self.volumes[volume.id] = replace(volume, backend=move.destination)
            self.write(self._pool_of[move.destination], move.copy_bytes)

    def with_data(self) -> "Described":
        """Give each pool's statistics what its volumes have written."""
        written = Counter[str]()
        for id_, found in self.details.items():
            written[self._data_pool_of(self.volumes[id_].backend or "")] += found.written_bytes or 0
        for name, size_bytes in written.items():
            self.write(name, size_bytes)
        return self

    def make_and_free(self, moves: Sequence[Move]) -> None:
        self.make(moves)
        for move in moves:
            self.write(self._pool_of[move.source], -(move.written_bytes or 0))

    def write(self, name: str, size_bytes: int) -> None:
        """Add to a pool's statistics, which do not follow from its volumes."""

        def grown(pool: Pool) -> Pool:
            stored = pool.stored_bytes + size_bytes
            raw = pool.raw_used_bytes + round(size_bytes * pool.overhead)
            return replace(pool, stored_bytes=stored, raw_used_bytes=raw)

        self.layouts = [
            replace(layout, pools=tuple(grown(p) if p.name == name else p for p in layout.pools))
            for layout in self.layouts
        ]

    def images(self) -> dict[ImageRecord, Description]:
        own = {self.image_of(self.volumes[id_]): found for id_, found in self.details.items()}
        return own | self.other_images

    def image_of(self, volume: Volume, at: str | None = None) -> ImageRecord:
        """Its own, or the one that it would have `at` another backend."""
        name = at or volume.backend or ""
        fsid, pool = self._pools[self._pool_of[name]]
        data_pool = self._pools[self._data_pool_of(name)][1]
        size = (
            self.details[volume.id].size_bytes if volume.id in self.details else volume.size_bytes
        )
        id_, image = f"{pool}-{volume.name_id}", f"volume-{volume.name_id}"
        return ImageRecord(fsid, pool, "", id_, image, size, data_pool, Place.LISTED)

    def _data_pool_of(self, name: str) -> str:
        return self.data_pools.get(name.partition("@")[2].partition("#")[0], self._pool_of[name])

    def catalog(self) -> Catalog:
        listed = {
            backend(section): self.capabilities[section]
            for section, service in self.services.items()
            if service.is_up and not service.is_disabled and not service.is_frozen
        }
        return Catalog(tuple(self.services.values()), listed, self.extra_specs)

    def survey(self) -> Survey:
        """As it would be read with a cinder.conf that describes every backend."""
        images = self.images()
        drivers = {service.name: _DRIVER for service in self.services.values()}
        usual: dict[str, Any] = {"volume_drivers": drivers, "copying_clones": ()}
        configuration = Configuration(**usual | self.configured)
        homes = {
            service_of(name): (self._pools[pool][0], pool) for name, pool in self._pool_of.items()
        }
        options = tuple(
            BackendPool(self.layouts[0].fsid, id_, own) for id_, own in self.pool_options.items()
        )
        protocols = {f"host@{section}": found for section, found in self.protocols.items()}
        survey = Survey(
            datetime.now(timezone.utc),
            configuration,
            {each.fsid: self._report(each, images, configuration) for each in self.layouts},
            {},
            {},
            (),
            images=tuple(images),
            descriptions=images,
            volumes=tuple(self.volumes.values()),
            volume_snapshots=(),
            backends=CinderBackends(self.catalog(), options, protocols, homes),
        )
        return replace(survey, **self.parts)

    def facts(self) -> Facts:
        return facts_of(self.survey(), is_applied=False)

    def _report(
        self, layout: Layout, images: Iterable[ImageRecord], configuration: Configuration
    ) -> Report:
        committed = {pool.id: Counter({pool.id: 0}) for pool in layout.pools}
        for image in (each for each in images if each.fsid == layout.fsid):
            committed[image.pool_id][image.data_pool_id] += image.size_bytes
        counts = {id_: PoolCount(0, own.total(), 0, dict(own)) for id_, own in committed.items()}
        routes = (
            Route(service_of(name), pool, self._data_pool_of(name))
            for name, pool in self._pool_of.items()
            if self._pools[pool][0] == layout.fsid
            and service_of(name) in configuration.volume_drivers
        )
        return Report(layout, counts, tuple(routes))


def backend(section: str) -> str:
    return f"host@{section}#RBD"


def seeded(
    seed: int,
    pool_count: int,
    volume_count: int,
    osds_in_a_pool: int = 1,
    written: tuple[float, float] = MOSTLY_EMPTY,
) -> Described:
    """Unevenly filled pools, at a mean ratio of 1.

    Half of the clouds have quotas on shared disks, and half have separate disks.
    """
    chance = random.Random(seed)
    sizes = chance.choices(_SIZES_GB, k=volume_count)
    parts = chance.choices((1, 2, 4), k=pool_count)
    limits = {f"p{n}": sum(sizes) * part // sum(parts) * GIB for n, part in enumerate(parts)}
    if seed % 2:
        count = osds_in_a_pool * pool_count
        disks = [Disk(4 * sum(limits.values()) // count, {"all": 1})] * count
        pools = [PoolPlan(name, {"all": 1}, quota_bytes=limit) for name, limit in limits.items()]
    else:
        disks = [
            Disk(math.ceil(limit / FULL_RATIO / osds_in_a_pool), {name: 1})
            for name, limit in limits.items()
            for _ in range(osds_in_a_pool)
        ]
        pools = [PoolPlan(name, {name: 1}) for name in limits]
    cloud = Described([layout_of(disks, pools)])
    weights = [part * chance.lognormvariate(0, 0.7) for part in parts]
    for size, pool in zip(
        sizes, chance.choices(list(limits), weights, k=volume_count), strict=True
    ):
        objects = round(size * GIB * chance.betavariate(*written) / _OBJECT_BYTES)
        cloud.add(pool, size, objects * _OBJECT_BYTES / GIB)
    return cloud


def use_between(plan: Plan, part: float) -> float:
    """A target that far from the highest use of an OSD towards the mean."""
    uses = [pool.before.fullest_osd_use or 0 for pool in plan.pools if pool.before]
    return max(uses) - part * (max(uses) - sum(uses) / len(uses))


def least_to_copy(cloud: Described, target: float) -> float:
    """No plan can copy less. In a seeded cloud with separate disks, each set has one pool."""
    [layout] = cloud.layouts
    return sum(max(0, -Fill(layout).bytes_until(pool, target)) for pool in layout.pools)
