"""Reading what Cinder's backends are, and how librbd is set for their pools."""

from collections.abc import Iterator, Mapping
from operator import methodcaller
from typing import TYPE_CHECKING

from capacity_reporter.model.cinder import Catalog
from capacity_reporter.model.report import Location
from capacity_reporter.placement.capabilities import location_of
from capacity_reporter.settings import service_of
from capacity_reporter.survey.owners import VolumeImages
from capacity_reporter.survey.value import BackendPool, CinderBackends, Survey
from capacity_reporter.watch.details import Sessions, with_any_key
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def locations(catalog: Catalog) -> Iterator[Location]:
    return filter(None, (location_of(*backend) for backend in catalog.capabilities.items()))


def read_backends(
    survey: Survey, catalog: Catalog, watcher: Watcher, cinder: "Cinder"
) -> CinderBackends:
    homes = backend_homes(survey, catalog, watcher.clusters_by_backend())
    pools = tuple(read_pools(survey, homes, watcher.sessions))
    return CinderBackends(catalog, pools, read_protocols(catalog, cinder), homes)


def backend_homes(
    survey: Survey, catalog: Catalog, clusters: Mapping[tuple[str, str | None], str]
) -> dict[str, tuple[str, str]]:
    """The scheduler knows every host's backends, but only cinder.conf the disabled ones.

    A replicated backend has a route in each of its `clusters`, and uses one of them.
    """
    active = {service.name: service.active_backend_id for service in catalog.services}
    homes = {
        route.backend: (fsid, route.pool)
        for fsid, report in survey.reports.items()
        for route in report.routes
        if not clusters or clusters.get((route.backend, active.get(route.backend))) == fsid
    }
    for where in locations(catalog):
        if where.fsid in survey.reports:
            homes[where.backend] = where.fsid, where.pool
    return homes


def read_pools(
    survey: Survey, homes: Mapping[str, tuple[str, str]], sessions: Sessions
) -> Iterator[BackendPool]:
    # The pool of a disabled backend may be known only by its volumes.
    named = VolumeImages(survey.images or (), survey.configuration.name_template).by_name_id
    with_volumes = {image.pool_key for images in named.values() for image in images}
    used = set(homes.values())
    for fsid, report in survey.reports.items():
        routed, keys = {route.pool for route in report.routes}, sessions(fsid)
        for pool in report.layout.pools:
            is_home = (fsid, pool.name) in used
            if pool.id in report.counts and (is_home or (fsid, pool.id) in with_volumes):
                options = with_any_key(keys, methodcaller("pool_options", pool.name))
                data_pool = None
                if is_home and pool.name not in routed:
                    data_pool = with_any_key(keys, methodcaller("data_pool", pool.name))
                yield BackendPool(fsid, pool.id, options, data_pool)


def read_protocols(catalog: Catalog, cinder: "Cinder") -> dict[str, str | None]:
    """Of the running backends that the scheduler leaves out, such as one disabled for a drain."""
    listed = set(map(service_of, catalog.capabilities))
    unlisted = {s.name: s.host for s in catalog.services if s.is_up and s.name not in listed}
    return {name: cinder.storage_protocol(host) for name, host in unlisted.items()}
