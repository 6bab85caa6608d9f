"""What the projects' quotas have promised of a set of disks."""

from capacity_reporter.survey.value import Survey
from capacity_reporter.views.forecast.rows import PromisedByQuotas, RatioWorking
from capacity_reporter.views.losses.room import DiskRoom


def promised_on(
    disks: DiskRoom, survey: Survey, safe_ratio: float | None, working: RatioWorking | None
) -> PromisedByQuotas | None:
    """A project's quota counts in full for each set of disks that it could be spent on."""
    if survey.quotas is None or survey.backends is None:
        return None
    own = {(disks.layout.fsid, pool.name) for pool in disks.pools}
    if not (types := [name for name, pools in survey.pools_by_type.items() if pools & own]):
        return None
    unspent = {id_: quota.unspent_bytes(types) for id_, quota in survey.quotas.items()}
    names, room = survey.project_names or {}, None
    if safe_ratio is not None and working:
        room = round((safe_ratio - working.ratio_now) * working.capacity_bytes)
    return PromisedByQuotas(
        unspent_bytes=sum(filter(None, unspent.values())),
        room_bytes=room,
        unlimited_projects=tuple(sorted(names.get(i, i) for i in unspent if unspent[i] is None)),
    )
