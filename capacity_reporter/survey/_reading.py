"""Taking a survey of a live cloud."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from capacity_reporter.cloud.records import Catalog, CloudError
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.survey._access import Access, configuration_of
from capacity_reporter.survey._backends import locations, read_backends
from capacity_reporter.survey._mappings import with_mappings
from capacity_reporter.survey._second_look import look_again
from capacity_reporter.survey._servers import read_compute
from capacity_reporter.survey._value import (
    CEPH_PARTS,
    DEFAULT_NAME_TEMPLATE,
    Configuration,
    Part,
    Survey,
)
from capacity_reporter.watch.details import read_descriptions, read_snapshot_use
from capacity_reporter.watch.snapshot import ImageRecord, Snapshot
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud._glance import Glance
    from capacity_reporter.cloud._nova import Nova
    from capacity_reporter.cloud.cinder import Cinder

# Shows how a watcher's walk is going, each time that the function which it gives is called.
Progress = Callable[[Watcher], AbstractContextManager[Callable[[], None]]]
# Which of a survey's images to describe.
Choice = Callable[[Survey], Iterable[ImageRecord]]


def _unshown(_watcher: Watcher) -> AbstractContextManager[Callable[[], None]]:
    return contextlib.nullcontext(lambda: None)


class Surveyor:
    """Reads Ceph and OpenStack into a `Survey`.

    It reads only the parts that it is asked for, and keeps its logins for later looks.
    """

    def __init__(
        self,
        access: Access,
        progress: Progress = _unshown,
        watcher: Watcher | None = None,
        cinder: "Cinder | None" = None,
    ) -> None:
        """With a `watcher` or a `cinder`, it goes on from logins that the caller has made."""
        self.access, self._progress = access, progress
        self._watcher, self._cinder = watcher, cinder

    @property
    def cinder(self) -> "Cinder":
        self._cinder = self._cinder or self.access.log_in()
        return self._cinder

    @functools.cached_property
    def nova(self) -> "Nova":
        from capacity_reporter.cloud._login import connect
        from capacity_reporter.cloud._nova import Nova

        return Nova(connect(self.access.os_cloud))

    @functools.cached_property
    def glance(self) -> "Glance":
        from capacity_reporter.cloud._glance import Glance
        from capacity_reporter.cloud._login import connect

        return Glance(connect(self.access.os_cloud))

    @property
    def watcher(self) -> Watcher:
        self._watcher = self._watcher or self.access.watcher()
        return self._watcher

    def read(
        self,
        parts: Set[Part] = frozenset(),
        named_pools: Collection[str] = (),
        described: Choice | None = None,
        keeps_going: bool = False,
    ) -> Survey:
        """The pools and disks, and these parts. A pool that cannot be read is among its `faults`.

        Any other failure raises, unless it `keeps_going`: it then names the cause in `problems`,
        and leaves out that part and the later ones. A wrong login always raises.
        """
        problems: list[str] = []

        @contextlib.contextmanager
        def trying() -> Iterator[None]:
            try:
                yield
            except CapacityReporterError as error:
                if not keeps_going:
                    raise
                problems.append(str(error))

        # Before the walk, so that a mistake is not found out after a long wait.
        cinder = self.cinder if parts - CEPH_PARTS else None
        template = self.access.name_template() if cinder else DEFAULT_NAME_TEMPLATE
        catalog = None
        if cinder and Part.BACKENDS in parts:
            with trying():
                catalog = cinder.catalog()
                named_pools = {*named_pools, *(where.pool for where in locations(catalog))}
        self._watcher = self.access.watcher(named_pools)
        with_images = bool(parts - {Part.MAPPINGS})
        survey = self.count(configuration_of(self.watcher, template), with_images)
        if survey.reports:
            with trying():
                for fuller in self._add(survey, parts, catalog, described):
                    survey = fuller
        return replace(survey, problems=tuple(problems))

    def count(self, configuration: Configuration, with_images: bool = True) -> Survey:
        """Walk the pools of the last `read`, afresh."""
        started = datetime.now(timezone.utc)
        with self._progress(self.watcher) as on_progress:
            self.watcher.walk_once(on_progress)
        survey = survey_of(self.watcher.snapshot(with_images), configuration, started)
        return survey if with_images else replace(survey, images=None)

    def _add(
        self, survey: Survey, parts: Set[Part], catalog: Catalog | None, described: Choice | None
    ) -> Iterator[Survey]:
        """The survey after each part. All of Ceph comes first, as the audit needs that order."""
        if Part.MAPPINGS in parts:
            yield (survey := with_mappings(survey, self.watcher.sessions))
        if Part.DESCRIPTIONS in parts:
            images = described(survey) if described else survey.need(survey.images)
            found = read_descriptions(self.watcher.sessions, images)
            yield (survey := replace(survey, descriptions=found))
            if Part.SNAPSHOT_USE in parts:
                images = (image for image, each in found.items() if each and each.snapshots)
                use = read_snapshot_use(self.watcher.sessions, images)
                yield (survey := replace(survey, snapshot_use=use))
        if Part.VOLUMES in parts:
            yield (survey := replace(survey, volumes=tuple(self.cinder.volumes())))
        if Part.PROJECT_NAMES in parts:
            from capacity_reporter.cloud.projects import project_names

            yield (survey := replace(survey, project_names=project_names(self.access.os_cloud)))
        if Part.VOLUME_SNAPSHOTS in parts:
            yield (survey := replace(survey, volume_snapshots=tuple(self.cinder.snapshots())))
        if Part.COMPUTE in parts:
            volumes = {volume.id: volume for volume in survey.volumes or ()}
            survey = _if_offered(survey, Part.COMPUTE, lambda: read_compute(self.nova, volumes.get))
            yield survey
        if Part.GLANCE_IMAGES in parts:
            survey = _if_offered(survey, Part.GLANCE_IMAGES, lambda: tuple(self.glance.images()))
            yield survey
        if Part.BACKUPS in parts:
            yield (
                survey := _if_offered(survey, Part.BACKUPS, lambda: tuple(self.cinder.backups()))
            )
        if Part.TYPE_RULES in parts:
            projects = sorted({volume.project_id for volume in survey.volumes or ()})
            yield (survey := replace(survey, type_rules=self.cinder.type_rules(projects)))
        if catalog:
            backends = read_backends(survey, catalog, self.watcher, self.cinder)
            yield (survey := replace(survey, backends=backends))
        if catalog and Part.SECOND_LOOK in parts:
            count = functools.partial(self.count, survey.configuration)
            yield (survey := look_again(survey, count, self.watcher.sessions, self.cinder))
        if catalog and Part.RECHECK in parts:
            # Importing the rules would slow a plain `scan` down.
            from capacity_reporter.survey._recheck import addresses, recheck

            yield replace(survey, recheck=recheck(survey, self), addresses=addresses(survey, self))


def _if_offered(survey: Survey, part: Part, read: Callable[[], Any]) -> Survey:
    """With a part from a service that a cloud need not have, or else with why it is absent."""
    try:
        return replace(survey, **{part.value: read()})
    except CloudError as error:
        return replace(survey, absences={**survey.absences, part.value: str(error)})


def survey_of(
    snapshot: Snapshot, configuration: Configuration | None = None, taken_at: datetime | None = None
) -> Survey:
    return Survey(
        taken_at or datetime.now(timezone.utc),
        configuration or Configuration(),
        snapshot.reports,
        snapshot.topologies,
        snapshot.walks,
        snapshot.faults,
        images=snapshot.images,
    )
