"""Which backends can give a volume up, and which can take one."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from capacity_reporter.model import extra_specs
from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.model.cinder import Service, Volume
from capacity_reporter.model.layout import Pool
from capacity_reporter.model.report import Location, Route
from capacity_reporter.placement.capabilities import has_known_size, location_of
from capacity_reporter.settings import Preference, service_of
from capacity_reporter.usage.problems import Problems
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Reason

# Those that the tests move volumes between. Any other may make or copy its images in another way.
_TESTED_DRIVERS = (
    "cinder.volume.drivers.rbd.RBDDriver",
    "capacity_reporter_rbd.cinder_driver.VirtualUsageRBDDriver",
)


@dataclass(frozen=True, eq=False)
class Destination:
    """A backend that can take volumes, with the pools that would get them."""

    # As the scheduler names it, and as a migration must: in a cluster, by one of its hosts.
    name: str
    host: str
    availability_zone: str
    capabilities: Mapping[str, Any]
    preference: Preference
    route: Route
    image_pool: Pool
    # The pool that gets the data, and its key.
    pool: Pool
    key: PoolKey

    def lists(self, image: ImageRecord) -> bool:
        """Whether the image is in this backend's pool already. Cinder then copies nothing."""
        return image.pool_key == (self.key[0], self.image_pool.id)


class _Closed(Exception):
    """Why a backend takes no volume."""


class Backends:
    """Sorts the backends into the `open` ones, which can take a volume, and the `closed` ones."""

    def __init__(
        self, facts: Facts, drained: frozenset[str], relieved: Collection[PoolKey] = ()
    ) -> None:
        """`relieved` are the pools whose disks are above `--target-use`."""
        self._facts, self._relieved = facts, relieved
        self._services: dict[str, Service] = {}
        # Of a cluster's services, the one that can do most stands for it.
        for service in sorted(facts.catalog.services, key=lambda s: (s.is_up, not s.is_disabled)):
            self._services[service.name] = service
        self._names = {service_of(name): name for name in facts.catalog.capabilities}
        self._at_source: dict[object, Reason | None] = {}
        self._problems: dict[PoolKey, tuple[str, ...]] = {}
        self._data_pools_in_use: dict[PoolKey, set[int]] = {}
        for images in facts.images.values():
            for image in images:
                used = self._data_pools_in_use.setdefault(image.pool_key, set())
                used.add(image.data_pool_id)
        self._locations = {
            service: location_of(name, facts.catalog.capabilities[name])
            for service, name in self._names.items()
        }
        # Both by `host@section`.
        self.open: dict[str, Destination] = {}
        self.closed: dict[str, str] = {}
        for name, service in sorted(self._services.items()):
            try:
                if name in drained:
                    raise _Closed("It is being drained.")
                self.open[name] = self._destination(service)
            except _Closed as closed:
                self.closed[name] = str(closed)

    def problems(self, key: PoolKey) -> tuple[str, ...]:
        """What the pool's ratio may be missing."""
        if key not in self._problems:
            report = self._facts.reports[key[0]]
            pool = report.layout.pools_by_id.get(key[1])
            found = (
                Problems(report.layout, report.counts).of(pool) if pool else ["its pool is gone"]
            )
            self._problems[key] = tuple(found)
        return self._problems[key]

    def at_source(self, volume: Volume, images: Sequence[ImageRecord]) -> Reason | None:
        """Say why the volume's backend or its image rules out a move, if either does.

        With no reason, the volume has one image, and its backend is fit to copy it.
        """
        kind = volume.backend, *[(i.fsid, i.pool_id, i.data_pool_id) for i in images]
        if kind not in self._at_source:
            self._at_source[kind] = self._find_at_source(volume.service, images)
        return self._at_source[kind]

    def _find_at_source(self, name: str, images: Sequence[ImageRecord]) -> Reason | None:
        service, location = self._services.get(name), self._locations.get(name)
        if not images and not self.may_be_rbd(name):
            return Reason.NOT_RBD
        # Cinder would lock the volume, and leave it so until the service came back.
        if not service or not service.is_up or service.is_frozen:
            return Reason.SOURCE_DOWN
        if images and not self._has_tested_driver(name):
            return Reason.UNTESTED_DRIVER
        # When a copy finds its name taken, Cinder removes the image that has it.
        if len(images) > 1:
            return Reason.TWO_IMAGES
        # A disabled backend has no known location, so its image is the only sign of it.
        if not images or (name in self._locations and not self._is_at(images[0], location)):
            pool = location and self._pool_at(location)
            is_unread = location and pool and self.problems((location.fsid, pool.id))
            return Reason.NOT_COUNTED if is_unread else Reason.NO_IMAGE
        [image] = images
        pools = {image.pool_key, image.data_pool_key}
        if any(map(self.problems, pools)):
            return Reason.NOT_COUNTED
        if self._facts.is_applied and not self.is_configured(name):
            return Reason.NOT_CONFIGURED
        # The scheduler refuses a clone on a disabled backend, so none can begin during the move.
        takes_clones = name in self._names or not service.is_disabled
        copies_clones = name in (self._facts.configuration.copying_clones or ())
        return Reason.COPIES_CLONES if copies_clones and takes_clones else None

    def is_configured(self, backend: str) -> bool:
        """Whether all that a move depends on was read from its cinder.conf."""
        known = self._facts.configuration
        return known.copying_clones is not None and service_of(backend) in known.volume_drivers

    def undescribed(self) -> list[str]:
        """The RBD backends that are up, and that no file describes."""
        described = self._facts.configuration.volume_drivers
        up = (name for name, service in self._services.items() if service.is_up)
        return sorted(name for name in up if name not in described and self.may_be_rbd(name))

    def suited_to(self, volume: Volume) -> list[Destination]:
        """Those that take the volume's type in its zone, and show its guest the same sectors."""
        geometry = self.geometry_of(volume.backend)
        return [to for to in self.taking_type_of(volume) if self.geometry_of(to.name) == geometry]

    def geometry_of(self, backend: str | None) -> str | None:
        return self._facts.configuration.disk_geometries.get(service_of(backend or ""))

    def data_pool_of(self, backend: str | None) -> PoolKey | None:
        """Where a backend's new data goes, as far as that is known."""
        name = service_of(backend or "")
        if name in self.open:
            return self.open[name].key
        location = self._locations.get(name)
        pool = location and self._pool_at(location)
        return (location.fsid, pool.id) if location and pool else None

    def taking_type_of(self, volume: Volume) -> list[Destination]:
        """List the open backends that take the volume's type in its availability zone.

        Cinder's scheduler would refuse another type, and silently change the zone.
        """
        specs = self._facts.catalog.extra_specs.get(volume.volume_type or "")
        return [
            destination
            for destination in self.open.values()
            if specs is not None
            and destination.availability_zone == volume.availability_zone
            and extra_specs.satisfies(destination.capabilities, specs)
        ]

    def is_thick(self, volume: Volume, new_type: str | None) -> bool:
        specs = self._facts.catalog.extra_specs.get(new_type or volume.volume_type or "", {})
        return specs.get("provisioning:type") == "thick"

    def _has_tested_driver(self, name: str) -> bool:
        """Say whether the backend runs a volume driver that moves have been tested with.

        Ceph-iSCSI's driver has RBD's `location_info`, but its volumes get the generic copy.
        """
        driver = self._facts.configuration.volume_drivers.get(name)
        return self._protocol(name) == "ceph" and (driver is None or driver in _TESTED_DRIVERS)

    def _protocol(self, name: str) -> object:
        """None if the backend did not tell."""
        if name in self._names:
            return self._facts.catalog.capabilities[self._names[name]].get("storage_protocol")
        return self._facts.storage_protocols.get(name, "ceph")

    def may_be_rbd(self, name: str) -> bool:
        return bool(self._locations.get(name)) or self._protocol(name) in ("ceph", None)

    def _pool_at(self, location: Location) -> Pool | None:
        report = self._facts.reports.get(location.fsid)
        return report.layout.pools_by_name.get(location.pool) if report else None

    def _is_at(self, image: ImageRecord, location: Location | None) -> bool:
        pool = location and self._pool_at(location)
        return bool(location and pool and (location.fsid, pool.id) == image.pool_key)

    def _destination(self, service: Service) -> Destination:
        name = self._names.get(service.name, service.name)
        capabilities = self._facts.catalog.capabilities.get(name, {})
        preference = self._facts.settings.preference(name)
        _check_service(service, preference)
        location = self._locations.get(service.name)
        if not capabilities:
            raise _Closed("It has not reported to the scheduler, or its cluster is disabled.")
        if not location or capabilities.get("storage_protocol") != "ceph":
            raise _Closed("It is not an RBD backend.")
        if not self._has_tested_driver(service.name):
            raise _Closed("No move has been tested with its volume_driver.")
        _check_driver(capabilities)
        image_pool = self._pool_at(location)
        if not image_pool:
            raise _Closed("Its pool is not in the Ceph clusters that were read.")
        is_counted = image_pool.id in self._facts.reports[location.fsid].counts
        if not is_counted or self.problems((location.fsid, image_pool.id)):
            raise _Closed(Reason.NOT_COUNTED.value)
        route = self._route(location, image_pool)
        layout = self._facts.reports[location.fsid].layout
        pool = layout.pools_by_name.get(route.data_pool)
        if not pool or self.problems(key := (location.fsid, pool.id)):
            raise _Closed(Reason.NOT_COUNTED.value)
        if layout.is_nearly_full(pool) or layout.is_nearly_full(image_pool):
            raise _Closed("Its disks or its quota are nearly full of written data.")
        if key in self._relieved:
            raise _Closed("Its disks are above --target-use.")
        host, zone = service.host + name.removeprefix(service.name), service.availability_zone
        return Destination(name, host, zone, capabilities, preference, route, image_pool, pool, key)

    def _route(self, location: Location, image_pool: Pool) -> Route:
        report = self._facts.reports[location.fsid]
        routes = {route.backend: route for route in report.routes if route.pool == location.pool}
        if self._facts.is_applied and not self.is_configured(location.backend):
            raise _Closed(Reason.NOT_CONFIGURED.value)
        if self._facts.is_applied and location.backend not in routes:
            raise _Closed("Its data pool is unknown: its Ceph user or its rbd_pool was not usable.")
        if route := routes.get(location.backend) or next(iter(routes.values()), None):
            return route
        # Our own client's settings may differ from the backend's. Its volumes would show that.
        name = self._facts.data_pools.get((location.fsid, location.pool), location.pool)
        pool = report.layout.pools_by_name.get(name, image_pool)
        if self._data_pools_in_use.get((location.fsid, image_pool.id), set()) - {pool.id}:
            raise _Closed(
                "Its data pool is not known. --host-config HOST=PATH gives its cinder.conf."
            )
        return Route(location.backend, location.pool, name)


def _check_service(service: Service, preference: Preference) -> None:
    if not service.is_up:
        raise _Closed("It is down.")
    if service.is_frozen:
        raise _Closed("It is frozen.")
    if service.is_disabled:
        raise _Closed("It is disabled.")
    if preference.is_avoided:
        raise _Closed("It is in avoid_backends.")


def _check_driver(capabilities: Mapping[str, Any]) -> None:
    if capabilities.get("backend_state") == "down" or not has_known_size(capabilities):
        raise _Closed("Its driver cannot reach Ceph.")
    if capabilities.get("filter_function"):
        raise _Closed("It has a filter_function, which only Cinder's scheduler can judge.")
    location = capabilities["location_info"].split(":")
    if len(location) != 5:
        raise _Closed("One of its rbd_ options has a colon, so Cinder would copy through a host.")
    if location[3] == "None":
        raise _Closed("It has no rbd_user, so Cinder cannot copy to it.")
