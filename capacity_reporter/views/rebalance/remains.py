"""What a drain leaves in its pools, whether or not Cinder lists it."""

from typing import Any

from capacity_reporter.model.cinder import Volume, service_of
from capacity_reporter.survey.names import Kind
from capacity_reporter.survey.owners import Owners
from capacity_reporter.survey.value import Survey
from capacity_reporter.usage.pools import pool_names
from capacity_reporter.views.rebalance.plan import Plan


def remains_of(survey: Survey, plan: Plan) -> list[dict[str, Any]] | None:
    """The most written first. None unless the plan is a drain."""
    if not plan.drained:
        return None
    homes, names = survey.need(survey.backends).homes, pool_names(survey.snapshot)
    drained = {homes[backend] for backend in plan.drained if backend in homes}
    # A move to another backend of the same pool leaves the image where it is.
    leaving = {
        (move.volume_id, source)
        for move in plan.moves
        if (source := homes.get(service_of(move.source))) != homes.get(service_of(move.destination))
    }
    owners, descriptions, rows = Owners(survey), survey.descriptions or {}, []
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
            row: dict[str, Any] = {
                "pool": pool[1],
                "namespace": image.namespace,
                "name": image.name,
                "kind": kind.value,
                "volume_id": volume_id,
                "size_bytes": image.size_bytes,
                "written_bytes": found.written_bytes if found else None,
                "fsid": image.fsid,
            }
            rows.append(row)
    return sorted(rows, key=lambda row: (-(row["written_bytes"] or 0), row["name"]))
