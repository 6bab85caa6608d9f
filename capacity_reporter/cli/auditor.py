"""Reading Ceph and Cinder for an audit, as `audit` and `report` both do."""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from capacity_reporter.cli import ceph_client, cloud_client
from capacity_reporter.cloud.records import Catalog, Volume
from capacity_reporter.placement.capabilities import location_of
from capacity_reporter.planning import audit, audit_rows
from capacity_reporter.summary import pool_names
from capacity_reporter.text import some_of
from capacity_reporter.watch.details import Sessions, with_any_key
from capacity_reporter.watch.snapshot import ImageRecord, PoolKey, Snapshot

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder

# By `host@section`: a cluster's fsid and a pool's name.
_BackendPools = Mapping[str, tuple[str, str]]


def run_audit(
    arguments: argparse.Namespace,
    cinder: "Cinder",
    sessions: Sessions,
    first: Snapshot,
    volumes: Sequence[Volume],
) -> dict[str, Any]:
    """`audit`'s JSON document. `volumes` must have been listed after `first` was counted."""
    template, names = cloud_client.name_template(arguments), pool_names(first)
    pools = _backend_pools(first, cinder.catalog())
    homes = _counted(pools, first)
    findings = audit.compare(first.images, volumes, homes, template)
    if findings:
        watcher = ceph_client.watcher_for(arguments)
        watcher.walk_once()
        second = watcher.snapshot(with_images=True)
        homes = dict(homes.items() & _counted(pools, second).items())
        later = audit.compare(second.images, cinder.volumes(), homes, template)
        findings = findings.confirmed_by(later)
    # Glance too names its images by a bare id.
    if template == "%s":
        others = (o for o in findings.orphans if not _may_be_glance_s(sessions, names, o.image))
        findings = replace(findings, orphans=frozenset(others))
    created = dict(_creation_times(sessions, (orphan.image for orphan in findings.orphans)))
    return {
        **audit_rows.rows_by_kind(findings, names, template, created, time.time()),
        "checked_volume_count": findings.checked_count,
        "busy_volume_count": findings.busy_count,
        "other_volume_count": findings.elsewhere_count,
        "problems": list(_problems(pools, homes)),
    }


def _backend_pools(snapshot: Snapshot, catalog: Catalog) -> _BackendPools:
    """The scheduler knows every host's backends, but only cinder.conf the disabled ones."""
    pools = {
        route.backend: (fsid, route.pool)
        for fsid, report in snapshot.reports.items()
        for route in report.routes
    }
    for name, capabilities in catalog.capabilities.items():
        if (where := location_of(name, capabilities)) and where.fsid in snapshot.reports:
            pools[where.backend] = where.fsid, where.pool
    return pools


def _counted(pools: _BackendPools, snapshot: Snapshot) -> dict[str, PoolKey]:
    keys = {
        (fsid, name): (fsid, id_)
        for (fsid, id_), name in pool_names(snapshot).items()
        if id_ in snapshot.reports[fsid].counts
    }
    return {backend: keys[pool] for backend, pool in pools.items() if pool in keys}


def _problems(pools: _BackendPools, homes: Mapping[str, PoolKey]) -> Iterator[str]:
    if not pools:
        yield "no running backend of this Cinder uses the Ceph cluster that was counted"
    if unread := sorted({name for backend, (_, name) in pools.items() if backend not in homes}):
        yield f"{some_of(unread)} could not be counted, so the volumes there were not checked"


def _may_be_glance_s(sessions: Sessions, names: Mapping[PoolKey, str], image: ImageRecord) -> bool:
    """Glance keeps an image open during the upload, and then gives it a snapshot of this name."""
    pool = names[image.fsid, image.pool_id]
    opened = with_any_key(sessions(image.fsid), lambda key: key.open_image(pool, image.name))
    return opened is None or opened.is_watched or "snap" in opened.snapshots


def _creation_times(
    sessions: Sessions, images: Iterable[ImageRecord]
) -> Iterator[tuple[ImageRecord, int | None]]:
    by_pool = defaultdict(list)
    for image in images:
        by_pool[image.fsid, image.pool_id].append(image)
    for (fsid, pool_id), together in by_pool.items():
        read = methodcaller("creation_times", pool_id, [image.id for image in together])
        yield from zip(together, with_any_key(sessions(fsid), read), strict=True)
