"""A survey that is only described, for the views of owners and of what could be freed."""

import itertools
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Catalog, Volume, VolumeSnapshot
from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.description import (
    Clone,
    Description,
    Parent,
    RbdSnapshot,
    Ties,
    Trashed,
)
from capacity_reporter.model.holdings import Backup, GlanceImage
from capacity_reporter.model.nova import Compute, Server
from capacity_reporter.model.object_map import SnapshotUse, Span
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Topology
from capacity_reporter.survey.value import Addresses, CinderBackends, Configuration, Recheck, Survey
from capacity_reporter.views.reclaim.suspects import Suspects
from tests.support.scheduling import FSID, GIB, LAYOUT, POOLS, volume_id

NOW = datetime(2026, 1, 1, tzinfo=timezone.utc)
MIB = 2**20


class Cloud:
    """Cinder uses the pools `a` and `b`. The recheck confirms all, unless a test objects."""

    def __init__(self):
        self.ids = map(volume_id, itertools.count(1))
        self.descriptions, self.uses, self.records = {}, {}, []
        self.watched, self.untold, self.known_after_all = set(), set(), set()
        self.layout = LAYOUT

    def image(self, name, pool="a", mib=0, namespace="", days_in_trash=None, **fields):
        pool_id, place = POOLS.index(pool), Place.LISTED
        if days_in_trash is not None:
            moved = round((NOW - timedelta(days_in_trash)).timestamp())
            place, fields = Place.TRASH, {"trashed": Trashed(moved, moved + 86400)} | fields
        id_ = f"{len(self.descriptions):x}"
        image = ImageRecord(FSID, pool_id, namespace, id_, name, GIB, pool_id, place)
        self.descriptions[image] = replace(Description(GIB, mib * MIB), **fields)
        return image

    def snapshot(self, image, name, mib=0, shared=(), **fields):
        """It alone holds `mib`. `shared` is an earlier snapshot, and the MiB that both hold."""
        found, use = self.descriptions[image], self.uses.get(image, SnapshotUse({}, ()))
        snapshot = RbdSnapshot(len(found.snapshots) + 1, name, GIB, **fields)
        self.descriptions[image] = replace(found, snapshots=(*found.snapshots, snapshot))
        spans = [Span(snapshot.id, snapshot.id, mib * MIB)]
        spans += [Span(shared[0].id, snapshot.id, shared[1] * MIB)] if shared else []
        self.uses[image] = SnapshotUse({**use.written_bytes, snapshot.id: 0}, (*use.spans, *spans))
        return snapshot

    def volume(self, mib=0, idle_days=0, **fields):
        id_, changed = next(self.ids), NOW - timedelta(idle_days)
        volume = Volume(id_, id_, "web", GIB, "available", "h@a#a", "data", updated_at=changed)
        self.records.append(volume := replace(volume, **fields))
        return volume, self.image(f"volume-{volume.name_id}", mib=mib)

    def deleted(self, mib=0, **fields):
        return self.image(f"volume-{next(self.ids)}.deleted", mib=mib, **fields)

    def clone_snapshot(self, image, clone=None, **fields):
        name = clone.name.removesuffix(".deleted") if clone else f"volume-{next(self.ids)}"
        snapshot = self.snapshot(image, f"{name}.clone_snap", is_protected=True, **fields)
        if clone:
            self.link(clone, image, snapshot)
        return snapshot

    def link(self, clone, image, snapshot):
        parent = Parent(image.pool_id, "", image.id, snapshot.id, GIB)
        self.descriptions[clone] = replace(self.descriptions[clone], parent=parent)

    def add(self, kind, project="web", *more, **fields):
        self.records.append(record := kind(next(self.ids), "name", project, *more, **fields))
        return record

    def survey(self, template="volume-%s", **changes):
        def of(kind):
            return tuple(record for record in self.records if isinstance(record, kind))

        counts = {pool.id: PoolCount(0, 0, 0, {}) for pool in self.layout.pools}
        survey = Survey(
            NOW,
            Configuration(template),
            {FSID: Report(self.layout, counts, ())},
            {FSID: Topology({}, {}, {}, 0.95)},
            {},
            (),
            images=tuple(self.descriptions),
            descriptions=self.descriptions,
            snapshot_use=self.uses,
            volumes=of(Volume),
            volume_snapshots=of(VolumeSnapshot),
            compute=Compute(of(Server), ()),
            glance_images=of(GlanceImage),
            backups=of(Backup),
            project_names={"web": "Web"},
            backends=CinderBackends(Catalog((), {}, {}), homes={f"h@{p}": (FSID, p) for p in "ab"}),
            addresses=Addresses({FSID: ("--cluster=ceph",)}),
        )
        survey = replace(survey, **changes)
        return replace(survey, recheck=self._recheck(Suspects(survey)))

    def _recheck(self, suspects):
        def ties(image):
            clones = {
                snapshot.id: None
                if image in self.untold
                else tuple(
                    Clone(POOLS[c.pool_id], "", c.name, c.id)
                    for c in suspects.clones(image, snapshot)
                )
                for snapshot in self.descriptions[image].snapshots
            }
            return image, Ties(
                image.name, image.place is Place.TRASH, image in self.watched, clones
            )

        gone = {id_ for suspect in suspects.leftovers() for _, id_ in suspect.unlisted}
        return Recheck(tuple(map(ties, self.descriptions)), frozenset(gone - self.known_after_all))
