"""Reading again, just before a move, all that its safety rests on."""

import functools
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import timedelta
from operator import methodcaller

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.nova import Compute
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Topology
from capacity_reporter.moving.copies import FILLING_STATUSES, STATISTICS_LAG
from capacity_reporter.reading.backends import read_protocols
from capacity_reporter.reading.mappings import with_mappings
from capacity_reporter.reading.servers import read_compute
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.owners import VolumeImages
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.losses.recovery import Recovery
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.plan import Move
from capacity_reporter.views.rebalance.surveyed import facts_of
from capacity_reporter.watch.details import find_images, read_descriptions, with_any_key

# Only a count shows what was deleted, and what Nova and Glance have made. It is taken again after
# this long, or after twenty times as long as it takes, if that is more.
_COUNT_LIFE_SECONDS = 60
_COUNT_LIVES_PER_WALK = 20


class FreshFacts:
    """The last count, corrected for every volume that Cinder has changed since."""

    def __init__(self, surveyor: Surveyor, studies: Studies) -> None:
        self._surveyor, self._studies = surveyor, studies
        self._first = survey = studies.survey
        self._volumes = {volume.id: volume for volume in survey.volumes or ()}
        # The operator may have taken a while to agree.
        self._use(survey, time.monotonic() - (time.time() - survey.taken_at.timestamp()))

    def for_move(self, move: Move) -> Facts:
        """Its `volumes` are that one, its clones, and all that are changing or have changed.

        Ceph's statistics are read first. So whatever they lack is in one of the later listings.
        """
        cinder, sessions = self._surveyor.cinder, self._surveyor.watcher.sessions
        volume_id, reports = move.volume_id, self._fresh_reports()
        recovery = functools.cache(lambda fsid: self._recovery(reports[fsid]))
        catalog = cinder.catalog()
        protocols = read_protocols(catalog, cinder)
        since = cinder.now - timedelta(seconds=time.monotonic() - self._counted_at) - STATISTICS_LAG
        listed = [
            *cinder.migrating_volumes(),
            *cinder.volumes_with_status((*FILLING_STATUSES, "retyping")),
            *cinder.volumes_changed_since(since),
            *cinder.clones_of(volume_id),
        ]
        snapshotted = frozenset(each.volume_id for each in cinder.snapshots(volume_id))
        volumes = {volume.id: volume for volume in listed if volume.id != volume_id}
        if volume := cinder.volume(volume_id):
            volumes[volume_id] = volume
        # A copy through Nova gives a volume's image another name.
        earlier = (self._volumes[id_] for id_ in volumes if id_ in self._volumes)
        named = {volume.name_id: volume for volume in (*earlier, *volumes.values())}.values()
        now = self._images_of(named)
        fresh = {image for each in named for image in now.of(each)}
        counted = {image for each in named for image in self._counted.of(each)}
        images = {id_: now.of(volume) for id_, volume in volumes.items()}
        return replace(
            self._facts,
            reports=_corrected(reports, gone=counted - fresh, new=fresh - counted),
            catalog=catalog,
            storage_protocols=protocols,
            volumes=list(volumes.values()),
            images={**self._facts.images, **images},
            descriptions=read_descriptions(sessions, fresh),
            parents=None,
            snapshotted=snapshotted,
            read_at=cinder.now,
            recovery=recovery,
            compute=self._compute(move, volumes.values()),
            type_rules=cinder.type_rules(cinder.quotas([move.project_id]))
            if move.new_volume_type
            else None,
        )

    def _recovery(self, report: Report) -> Recovery | None:
        """The losses are worked out anew only if a disk or a pool has come, gone or changed."""
        fsid, sessions = report.layout.fsid, self._surveyor.watcher.sessions
        studied = self._studies.survey
        now = next(filter(None, (session.topology for session in sessions(fsid))), None)
        if now and fsid in studied.topologies and _shape(now) != _shape(studied.topologies[fsid]):
            survey = replace(
                studied,
                reports={**studied.reports, fsid: report},
                topologies={**studied.topologies, fsid: now},
            )
            self._studies = self._studies.of_another(with_mappings(survey, sessions))
        recovery = self._studies.recovery(fsid)
        return recovery and recovery.as_of(report)

    def _compute(self, move: Move, volumes: Iterable[Volume]) -> Compute | None:
        """The move's server, and those whose volumes are moving."""
        if not move.server_id:
            return None
        moving = (volume for volume in volumes if volume.is_moving or volume.id == move.volume_id)
        ids = {id_ for volume in moving for id_ in volume.server_ids if id_}
        return read_compute(self._surveyor.nova, self._surveyor.cinder.volume, only=ids)

    def _use(self, survey: Survey, counted_at: float) -> None:
        self._survey, self._facts, self._counted_at = (
            survey,
            facts_of(survey, is_applied=True),
            counted_at,
        )
        self._counted = VolumeImages(survey.images or (), survey.configuration.name_template)

    def _fresh_reports(self) -> dict[str, Report]:
        walked = max((walk.first_seconds or 0 for walk in self._survey.walks.values()), default=0)
        now, first = time.monotonic(), self._first
        if now - self._counted_at > max(_COUNT_LIFE_SECONDS, _COUNT_LIVES_PER_WALK * walked):
            survey = self._surveyor.count(first.configuration, is_shown=False)
            if first.reports.keys() - survey.reports.keys():
                raise survey.faults[0].error
            self._use(replace(survey, volumes=first.volumes, backends=first.backends), now)
        sessions, read = self._surveyor.watcher.sessions, methodcaller("read_layout", fresh=True)
        return {
            fsid: replace(report, layout=with_any_key(sessions(fsid), read))
            for fsid, report in self._survey.reports.items()
        }

    def _images_of(self, volumes: Iterable[Volume]) -> VolumeImages:
        survey, template = self._survey, self._survey.configuration.name_template
        pools = [(fsid, id_) for fsid, report in survey.reports.items() for id_ in report.counts]
        names = [template % volume.name_id for volume in volumes]
        return VolumeImages(find_images(self._surveyor.watcher.sessions, pools, names), template)


def _shape(topology: Topology) -> object:
    """Without what changes all day: the OSDs' metadata, and where the balancer has put data."""
    osds = {id_: replace(osd, reserved_bytes=0) for id_, osd in topology.osds.items()}
    rules = {id_: (rule.size, rule.takes) for id_, rule in topology.rules.items()}
    return osds, topology.buckets, rules, topology.backfillfull_ratio


def _corrected(
    reports: Mapping[str, Report], gone: Iterable[ImageRecord], new: Iterable[ImageRecord]
) -> dict[str, Report]:
    counts = {fsid: dict(report.counts) for fsid, report in reports.items()}
    for sign, images in ((-1, gone), (1, new)):
        for image in images:
            count = counts[image.fsid][image.pool_id]
            committed = Counter(count.committed_bytes)
            committed[image.data_pool_id] += sign * image.size_bytes
            counts[image.fsid][image.pool_id] = replace(count, committed_bytes=dict(+committed))
    return {fsid: replace(report, counts=counts[fsid]) for fsid, report in reports.items()}
