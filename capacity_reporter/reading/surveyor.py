"""Taking a survey of a live cloud."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

from capacity_reporter.exception import CapacityReporterError, CloudError, NotInCatalog
from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.cinder import Catalog, ProjectQuota
from capacity_reporter.model.nova import Compute
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.addresses import addresses
from capacity_reporter.reading.backends import locations, read_backends
from capacity_reporter.reading.mappings import with_mappings
from capacity_reporter.reading.memory import Memory
from capacity_reporter.reading.second_look import look_again
from capacity_reporter.reading.servers import read_compute
from capacity_reporter.survey.owners import check_template
from capacity_reporter.survey.value import CEPH_PARTS, IDLE_DAYS, Configuration, Part, Survey
from capacity_reporter.text import some_of
from capacity_reporter.watch import self_test
from capacity_reporter.watch.details import read_descriptions, read_snapshot_use
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder
    from capacity_reporter.cloud.glance import Glance
    from capacity_reporter.cloud.nova import Nova

# Shows how a watcher's walk is going, each time that the function which it gives is called.
Progress = Callable[[Watcher], AbstractContextManager[Callable[[], None]]]
# Which of a survey's images to describe.
Choice = Callable[[Survey], Iterable[ImageRecord]]

# All of Ceph comes first, as the audit needs that order.
_IN_TURN = (
    *(Part.MAPPINGS, Part.DESCRIPTIONS, Part.SNAPSHOT_USE),
    *(Part.VOLUMES, Part.PROJECT_NAMES, Part.VOLUME_SNAPSHOTS, Part.COMPUTE, Part.GLANCE_IMAGES),
    *(Part.BACKUPS, Part.QUOTAS, Part.TYPE_RULES, Part.BACKENDS, Part.SECOND_LOOK, Part.RECHECK),
)
_NEEDS = {
    Part.SNAPSHOT_USE: [Part.DESCRIPTIONS],
    Part.QUOTAS: [Part.VOLUMES],
    Part.TYPE_RULES: [Part.VOLUMES],
    Part.SECOND_LOOK: [Part.VOLUMES, Part.BACKENDS],
    Part.RECHECK: [Part.DESCRIPTIONS, Part.VOLUMES, Part.VOLUME_SNAPSHOTS, Part.BACKENDS],
}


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
        idle_days: int = IDLE_DAYS,
        memory: Memory | None = None,
    ) -> None:
        """The recheck covers the detached volumes that have been unchanged for `idle_days`.

        With a `memory`, each later reading asks Ceph far less, and describes every image.
        """
        self.memory = memory
        self.access, self._progress, self.idle_days = access, progress, idle_days
        self._watcher: Watcher | None = None
        self._cinder: Cinder | None = None

    @property
    def cinder(self) -> "Cinder":
        self._cinder = self._cinder or self.access.log_in()
        return self._cinder

    @functools.cached_property
    def nova(self) -> "Nova":
        from capacity_reporter.cloud.login import connect
        from capacity_reporter.cloud.nova import Nova

        return Nova(connect(self.access.os_cloud))

    @functools.cached_property
    def glance(self) -> "Glance":
        from capacity_reporter.cloud.glance import Glance
        from capacity_reporter.cloud.login import connect

        return Glance(connect(self.access.os_cloud))

    def log_out(self) -> None:
        """The next request logs in to OpenStack anew, with the files as they are then."""
        self._cinder = None
        for name in ("nova", "glance"):
            vars(self).pop(name, None)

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
        and leaves out that part and those that depend on it. A login that is not valid in itself
        always raises.
        """
        problems: list[str] = []

        @contextlib.contextmanager
        def trying(kind: type[Exception] = CapacityReporterError) -> Iterator[None]:
            try:
                yield
            except kind as error:
                if not keeps_going:
                    raise
                problems.append(str(error))

        # Before the walk, so that a mistake is not found out after a long wait.
        catalog = None
        if parts - CEPH_PARTS:
            with trying(CloudError):
                self._cinder = self.cinder
            parts = parts if self._cinder else parts & CEPH_PARTS
        if Part.BACKENDS in parts:
            with trying():
                catalog = self.cinder.catalog()
                named_pools = {*named_pools, *(where.pool for where in locations(catalog))}
        self._watcher = self.access.watcher(
            named_pools, self.memory.connect if self.memory else None
        )
        with_images = bool(parts - {Part.MAPPINGS})
        survey = self.count(self.access.configuration(self.watcher.settings), with_images)
        for part in _IN_TURN if survey.reports else ():
            if part in parts and survey.has(_NEEDS.get(part, ())):
                with trying():
                    survey = self._with(part, survey, catalog, described)
        where = addresses(survey, self.access, self.watcher.sessions)
        return replace(survey, problems=tuple(dict.fromkeys(problems)), addresses=where)

    def count(
        self, configuration: Configuration, with_images: bool = True, is_shown: bool = True
    ) -> Survey:
        """Walk the pools of the last `read`, afresh."""
        started = datetime.now(timezone.utc)
        walking = self.memory.walking() if self.memory else contextlib.nullcontext()
        with walking, (self._progress if is_shown else _unshown)(self.watcher) as on_progress:
            self.watcher.walk_once(on_progress)
        census = self.watcher.census(with_images)
        return Survey(
            started,
            configuration,
            census.reports,
            census.topologies,
            census.walks,
            census.faults,
            images=census.images if with_images else None,
        )

    def test_itself(self, survey: Survey) -> None:
        """Raise unless librbd agrees with our reading of a sample of each cluster's images."""
        for fsid in survey.reports:
            if error := self.compare_with_librbd(survey, fsid)[1]:
                raise error

    def compare_with_librbd(
        self, survey: Survey, fsid: str
    ) -> tuple[int, CapacityReporterError | None]:
        """How many of the cluster's images were compared, and any difference."""
        images = [image for image in survey.need(survey.images) if image.fsid == fsid]
        agreement = self_test.check_fully(self.watcher.sessions(fsid), images)
        names = {pool.id: pool.name for pool in survey.reports[fsid].layout.pools}
        return agreement.compared, agreement.error(names)

    def _with(
        self, part: Part, survey: Survey, catalog: Catalog | None, described: Choice | None
    ) -> Survey:
        sessions = self.watcher.sessions
        match part:
            case Part.MAPPINGS:
                return with_mappings(survey, sessions)
            case Part.DESCRIPTIONS if self.memory:
                every = survey.need(survey.images)
                return replace(survey, descriptions=self.memory.descriptions(sessions, every))
            case Part.DESCRIPTIONS:
                images = described(survey) if described else survey.need(survey.images)
                return replace(survey, descriptions=read_descriptions(sessions, images))
            case Part.SNAPSHOT_USE:
                found = survey.need(survey.descriptions)
                images = (image for image, each in found.items() if each and each.snapshots)
                if self.memory:
                    return replace(survey, snapshot_use=self.memory.snapshot_use(images))
                return replace(survey, snapshot_use=read_snapshot_use(sessions, images))
            case Part.VOLUMES:
                check_template(survey := replace(survey, volumes=tuple(self.cinder.volumes())))
                return survey
            case Part.PROJECT_NAMES:
                from capacity_reporter.cloud.projects import project_names

                return replace(survey, project_names=project_names(self.access.os_cloud))
            case Part.VOLUME_SNAPSHOTS:
                return replace(survey, volume_snapshots=tuple(self.cinder.snapshots()))
            case Part.COMPUTE:
                find = {volume.id: volume for volume in survey.volumes or ()}.get
                return _optional(
                    survey, part, lambda: read_compute(self.nova, find), Compute((), ())
                )
            case Part.GLANCE_IMAGES:
                return _optional(survey, part, lambda: tuple(self.glance.images()), ())
            case Part.BACKUPS:
                return _optional(survey, part, lambda: tuple(self.cinder.backups()), ())
            case Part.QUOTAS:
                survey, quotas = _read_quotas(survey, part, self.cinder, survey.project_names or ())
                return replace(survey, quotas=quotas)
            case Part.TYPE_RULES:
                survey, quotas = _read_quotas(survey, part, self.cinder, ())
                return replace(survey, type_rules=self.cinder.type_rules(quotas))
            case Part.BACKENDS if catalog:
                backends = read_backends(survey, catalog, self.watcher, self.cinder)
                return replace(survey, backends=backends)
            case Part.SECOND_LOOK:
                count = functools.partial(self.count, survey.configuration)
                return look_again(survey, count, sessions, self.cinder)
            case Part.RECHECK:
                # Importing the rules would slow a plain `scan` down.
                from capacity_reporter.reading.leftovers import recheck

                self.test_itself(survey)
                return replace(survey, recheck=recheck(survey, self))
        return survey


def _optional(survey: Survey, part: Part, read: Callable[[], Any], nothing: Any) -> Survey:
    """With a part from a service that a cloud need not have, or else with why it is absent."""
    try:
        return replace(survey, **{part.value: read()})
    except NotInCatalog:
        return replace(survey, **{part.value: nothing})
    except CloudError as error:
        return replace(survey, absences={**survey.absences, part.value: str(error)})


def _read_quotas(
    survey: Survey, part: Part, cinder: "Cinder", more_projects: Iterable[str]
) -> tuple[Survey, Mapping[str, ProjectQuota]]:
    """Those of the projects that have volumes too. It takes a request for each project."""
    projects = {volume.project_id for volume in survey.need(survey.volumes)}.union(more_projects)
    quotas = cinder.quotas(sorted(projects)) if survey.quotas is None else survey.quotas
    if unknown := sorted(projects - quotas.keys() - {""}):
        cause = f"Cinder failed on that of project {some_of(unknown)}; see the log of cinder-api"
        survey = replace(survey, absences={**survey.absences, part.value: cause})
    return survey, quotas
