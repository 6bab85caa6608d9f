"""Reading from Cinder and Ceph what a plan is made from."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING

from capacity_reporter.cli import cloud_client
from capacity_reporter.cloud.records import Catalog, Volume
from capacity_reporter.driver import Place
from capacity_reporter.placement.capabilities import location_of
from capacity_reporter.planning.rebalance import reasons
from capacity_reporter.planning.rebalance.facts import Facts, Limits
from capacity_reporter.planning.rebalance.plan import Plan
from capacity_reporter.planning.rebalance.planner import make_plan
from capacity_reporter.report import Location
from capacity_reporter.watch.details import read_details, with_any_key
from capacity_reporter.watch.snapshot import ImageRecord, Snapshot
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def default_plan(
    arguments: argparse.Namespace,
    watcher: Watcher,
    snapshot: Snapshot,
    cinder: "Cinder",
    volumes: Sequence[Volume],
) -> Plan:
    """The plan that `rebalance` prints when given no limits. The snapshot must have images."""
    facts = match(arguments, watcher, snapshot, cinder.catalog(), volumes)
    return plan(facts, Limits(), watcher, cinder)


def locations(catalog: Catalog) -> Iterator[Location]:
    return filter(None, (location_of(*backend) for backend in catalog.capabilities.items()))


def match(
    arguments: argparse.Namespace,
    watcher: Watcher,
    snapshot: Snapshot,
    catalog: Catalog,
    volumes: Sequence[Volume],
) -> Facts:
    """Each volume with its image, and each backend with its data pool."""
    template = cloud_client.name_template(arguments)
    by_name: dict[str, list[ImageRecord]] = {}
    images = {volume.id: by_name.setdefault(template % volume.name_id, []) for volume in volumes}
    for image in snapshot.images:
        if image.name in by_name and image.place is Place.LISTED and not image.namespace:
            by_name[image.name].append(image)
    data_pools = {
        (fsid, pool): with_any_key(watcher.sessions(fsid), methodcaller("data_pool", pool))
        for fsid, pool in {(where.fsid, where.pool) for where in locations(catalog)}
        if (report := snapshot.reports.get(fsid))
        if (found := report.layout.pools_by_name.get(pool)) and found.id in report.counts
        if not any(route.pool == pool for route in report.routes)
    }
    return Facts(
        snapshot.reports, catalog, volumes, images, data_pools=data_pools, settings=watcher.settings
    )


def plan(facts: Facts, limits: Limits, watcher: Watcher, cinder: "Cinder") -> Plan:
    """Read the snapshots, and the details of the images that might move, and then plan."""
    snapshotted = cinder.snapshotted_volumes()
    wanted = (
        image
        for volume in facts.volumes
        if not reasons.in_cinder(volume, volume.id in snapshotted, limits.includes_attached)
        for image in facts.images[volume.id]
    )
    details = read_details(watcher.sessions, wanted)
    return make_plan(replace(facts, snapshotted=snapshotted, details=details), limits)


def refreshed(facts: Facts, volume_id: str, watcher: Watcher, cinder: "Cinder") -> Facts:
    """With the backends, the disks and that one volume as they are now."""
    reports = {
        fsid: replace(
            report, layout=with_any_key(watcher.sessions(fsid), methodcaller("read_layout"))
        )
        for fsid, report in facts.reports.items()
    }
    catalog, snapshotted = cinder.catalog(), cinder.snapshotted_volumes(only=volume_id)
    # Last, to leave the least time in which it could be attached.
    volume = cinder.volume(volume_id)
    volumes = [volume] if volume else []
    return replace(
        facts, reports=reports, catalog=catalog, snapshotted=snapshotted, volumes=volumes
    )
