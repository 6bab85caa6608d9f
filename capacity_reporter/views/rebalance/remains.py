"""What a plan leaves behind: volumes, and for a drain the images that Cinder does not list too."""

from dataclasses import dataclass
from operator import attrgetter

from capacity_reporter.model.cinder import Volume
from capacity_reporter.settings import service_of
from capacity_reporter.survey.names import Kind
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.rebalance.step_commands import StepCommands


@dataclass(frozen=True, kw_only=True)
class RemainingImage:
    pool: str
    namespace: str
    name: str
    kind: str
    volume_id: str | None
    size_bytes: int
    written_bytes: int | None
    fsid: str


@dataclass(frozen=True, kw_only=True)
class RemainingVolume:
    project: str
    project_id: str
    volume_name: str
    volume_id: str
    size_bytes: int
    source: str
    reason: str
    explanation: str
    next_step: str
    # Those that take the step, quoted for a POSIX shell.
    commands: tuple[str, ...]


def remaining_volumes(survey: Survey, plan: Plan, limits: Limits) -> list[RemainingVolume]:
    """By project."""
    steps = StepCommands(survey, limits)
    rows = (
        RemainingVolume(
            project=each.project_name or each.project_id,
            project_id=each.project_id,
            volume_name=each.volume_name,
            volume_id=each.volume_id,
            size_bytes=each.size_bytes,
            source=each.source,
            reason=each.reason,
            explanation=f"{each.explanation} {each.detail}".rstrip(),
            next_step=" ".join(filter(None, (each.next_step, steps.caution(each)))),
            commands=steps.of(each),
        )
        for each in plan.skipped
    )
    return sorted(rows, key=attrgetter("project", "project_id", "volume_name", "volume_id"))


def remaining_images(survey: Survey, plan: Plan) -> list[RemainingImage] | None:
    """The most written first. None unless the plan is a drain."""
    if not plan.drained:
        return None
    homes, names = survey.need(survey.backends).homes, survey.pool_names
    drained = {homes[backend] for backend in plan.drained if backend in homes}
    # A move to another backend of the same pool leaves the image where it is.
    leaving = {
        (move.volume_id, source)
        for move in plan.moves
        if (source := homes.get(service_of(move.source))) != homes.get(service_of(move.destination))
    }
    owners, descriptions, rows = survey.owners, survey.descriptions or {}, []
    for image in survey.need(survey.images):
        pool, data_pool = (
            (image.fsid, names.get((image.fsid, id_), ""))
            for id_ in (image.pool_id, image.data_pool_id)
        )
        if pool not in drained and data_pool not in drained:
            continue
        kind, record = owners.of(image)
        is_volume = kind is Kind.VOLUME and not image.name.endswith(".deleted")
        volume_id = record.id if is_volume and isinstance(record, Volume) else None
        if (volume_id, pool) not in leaving:
            found = descriptions.get(image)
            row = RemainingImage(
                pool=pool[1],
                namespace=image.namespace,
                name=image.name,
                kind=kind.value,
                volume_id=volume_id,
                size_bytes=image.size_bytes,
                written_bytes=found.written_bytes if found else None,
                fsid=image.fsid,
            )
            rows.append(row)
    return sorted(rows, key=lambda row: (-(row.written_bytes or 0), row.name))
