"""Kept for programs that call it. `api.plan` makes a plan from a survey."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING

from capacity_reporter.cli._source import access_of
from capacity_reporter.cloud.records import Catalog, Volume
from capacity_reporter.planning.rebalance._surveyed import facts_of
from capacity_reporter.planning.rebalance.facts import Facts, Limits
from capacity_reporter.planning.rebalance.plan import Plan
from capacity_reporter.planning.rebalance.planner import make_plan
from capacity_reporter.survey._access import configuration_of
from capacity_reporter.survey._backends import backend_homes, read_pools, read_protocols
from capacity_reporter.survey._backends import locations as locations
from capacity_reporter.survey._reading import survey_of
from capacity_reporter.survey._value import CinderBackends
from capacity_reporter.watch.details import read_descriptions, with_any_key
from capacity_reporter.watch.snapshot import Snapshot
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


def match(
    arguments: argparse.Namespace,
    watcher: Watcher,
    snapshot: Snapshot,
    catalog: Catalog,
    volumes: Sequence[Volume],
) -> Facts:
    """Each volume with its image, and each backend with its data pool."""
    configuration = configuration_of(watcher, access_of(arguments).name_template())
    survey = survey_of(snapshot, configuration)
    homes = backend_homes(survey, catalog, watcher.clusters_by_backend())
    backends = CinderBackends(catalog, tuple(read_pools(survey, homes, watcher.sessions)))
    return facts_of(replace(survey, volumes=tuple(volumes), backends=backends))


def plan(facts: Facts, limits: Limits, watcher: Watcher, cinder: "Cinder") -> Plan:
    """Read the snapshots and the volumes' images, and then plan."""
    images = (image for found in facts.images.values() for image in found)
    facts = replace(
        facts,
        snapshotted=cinder.snapshotted_volumes(),
        descriptions=read_descriptions(watcher.sessions, images),
        storage_protocols=read_protocols(facts.catalog, cinder),
    )
    return make_plan(facts, limits)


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
