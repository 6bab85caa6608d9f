"""Our numbers for your scripts: read a cloud once, and then look at it in any way.

    survey = api.read(config_files=["/etc/cinder/cinder.conf"])
    for pool in api.pools(survey):
        print(pool.name, pool.writable_bytes)

Only `read` asks the cloud, and nothing here changes it. A row's fields are
the keys of the command's JSON, which `docs/numbers.md` defines. A release may add fields. Every
error is a `CapacityReporterError`, whose text names the cause and the remedy.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from capacity_reporter.exception import CapacityReporterError, ConfigurationError
from capacity_reporter.model.census import fault_lines
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey import capture, files
from capacity_reporter.survey.value import CEPH_PARTS, IDLE_DAYS, Part, Survey, utc_now
from capacity_reporter.usage.pools import PoolRow
from capacity_reporter.views.audit.rows import Audit
from capacity_reporter.views.audit.surveyed import audit_of
from capacity_reporter.views.forecast.cluster import Options, forecast_of
from capacity_reporter.views.forecast.history import readings_in_one_pass, readings_of
from capacity_reporter.views.forecast.rows import Forecast
from capacity_reporter.views.growth.changes import Marks
from capacity_reporter.views.growth.rows import Top
from capacity_reporter.views.growth.top import Growth
from capacity_reporter.views.holdings.groups import GroupRow, ProjectRow, group_rows, project_rows
from capacity_reporter.views.holdings.images import ImageRow, image_rows, largest
from capacity_reporter.views.holdings.pools import images_in, pool_rows
from capacity_reporter.views.losses.by_rules import Changes
from capacity_reporter.views.losses.rows import WhatIfRow
from capacity_reporter.views.losses.what_if import Studies, what_if_of
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.rebalance.surveyed import plan_of
from capacity_reporter.views.reclaim.finding import Finding, Reclaimable
from capacity_reporter.views.reclaim.surveyed import Leftovers
from capacity_reporter.views.verdict.judge import Assessment
from capacity_reporter.views.verdict.rows import Verdict

__all__ = [
    "Audit",
    "CapacityReporterError",
    "Changes",
    "Finding",
    "Forecast",
    "GroupRow",
    "ImageRow",
    "Limits",
    "Plan",
    "PoolRow",
    "ProjectRow",
    "Reclaimable",
    "Survey",
    "Top",
    "Verdict",
    "WhatIfRow",
    "audit",
    "forecast",
    "groups",
    "images",
    "load",
    "plan",
    "pools",
    "projects",
    "read",
    "reclaim",
    "save",
    "top",
    "verdict",
    "what_if",
]

_Path = str | os.PathLike[str]


def read(
    *,
    config_files: Sequence[_Path] = (),
    ceph_conf: _Path | None = None,
    user: str | None = None,
    keyring: _Path | None = None,
    timeout: float | None = None,
    os_cloud: str | None = None,
    pools_only: bool = False,
    host_configs: Mapping[str, _Path] | None = None,
    idle_days: int = IDLE_DAYS,
) -> Survey:
    """Read the cloud now. Each call gives new numbers.

    :param config_files: Cinder's own, as for `--config-file`. Without them, Ceph is found as
        `rbd` finds it, or by `ceph_conf`, `user` and `keyring`.
    :param timeout: The longest wait for any one answer from Ceph, in seconds.
    :param os_cloud: A name in clouds.yaml. OpenStack is read if this or `OS_*` gives a login.
    :param pools_only: Read only what `pools` needs, which is quicker.
    :param host_configs: Other volume hosts' files, by host, as for `--host-config`.
    :param idle_days: The least that `reclaim` will be given. A volume that has been idle for less
        is not asked about, and so gets no command.
    :returns: A survey that never changes. Its `faults` name the pools that could not be read.
    :raises CapacityReporterError: If no cluster can be read, or OpenStack cannot be.
    """
    config = [f"--config-file={os.fspath(path)}" for path in config_files]
    conf, keys = (os.fspath(path) if path else None for path in (ceph_conf, keyring))
    others = [(host, os.fspath(path)) for host, path in (host_configs or {}).items()]
    access = Access(config, conf, user, keys, timeout, os_cloud, others)
    parts = set() if pools_only else set(Part) if access.has_login else CEPH_PARTS
    survey = Surveyor(access, idle_days=idle_days).read(parts)
    if not survey.reports:
        fault, line = next(fault_lines(survey.faults))
        raise type(fault.error)(line)
    return survey


def load(path: _Path) -> Survey:
    """Open a capture as a survey. That needs no Ceph, no OpenStack, and neither's libraries.

    :raises CapacityReporterError: If the file cannot be read, is damaged or is too new.
    """
    return capture.load(path)


def save(survey: Survey, path: _Path) -> None:
    """Write a capture that only its owner may read. A failure leaves an older file whole."""
    files.write(Path(path), capture.encode(survey), is_private=True)


def pools(survey: Survey, ratio: float = 1.0) -> list[PoolRow]:
    """Every pool that may hold RBD images, as `scan` gives it.

    :param ratio: The ratio up to which `available_bytes` is counted.
    """
    return pool_rows(survey, ratio=ratio)


def images(survey: Survey, pools: Collection[str] = ()) -> list[ImageRow]:
    """Every RBD image, the largest first, as `scan --images --written` gives it.

    :param pools: Only the images that are in these pools, or whose data goes to them.
    """
    return image_rows(survey, largest(images_in(survey, pools, by_data=True)))


def projects(survey: Survey) -> list[ProjectRow]:
    """What each project holds, the largest first, as `scan --by project --written` gives it."""
    return project_rows(survey, images_in(survey))


def groups(survey: Survey, by: Literal["kind", "volume-type"]) -> list[GroupRow]:
    """As `projects`, for each kind of RBD image or each volume type."""
    if by not in ("kind", "volume-type"):
        raise ConfigurationError(f"there are no groups by {by}; give kind or volume-type")
    return group_rows(survey, images_in(survey), by)


def reclaim(survey: Survey, idle_days: int = IDLE_DAYS) -> Reclaimable:
    """What could be freed, as `reclaim` gives it. A capture's findings have no commands.

    :param idle_days: For how long a detached volume must have been unchanged to be a finding.
    """
    return Leftovers(survey, idle_days).reclaimable()


def audit(survey: Survey) -> Audit:
    """Find where Ceph's images and Cinder's volumes disagree, as `audit` does.

    :raises CapacityReporterError: If the survey was read without a login to OpenStack.
    """
    return audit_of(survey)


def plan(survey: Survey, limits: Limits | None = None) -> Plan:
    """Plan the moves that `rebalance` would propose. None of them is made.

    :param limits: What the flags of `rebalance` would set. With none, the pools are levelled.
    :raises CapacityReporterError: If the survey was read without a login to OpenStack, or a limit
        names no project, volume, backend or type of this cloud.
    """
    with crushtool() as tool:
        return plan_of(Studies(survey, tool), limits or Limits())


def what_if(survey: Survey, changes: Changes | None = None) -> list[WhatIfRow]:
    """Every pool before and after the changes or, with none, after its worst losses of disks.

    It runs `crushtool` if that is on `PATH`. Without it, `remapped_by` is `estimate`.
    """
    with crushtool() as tool:
        return what_if_of(Studies(survey, tool), changes or Changes()).pools


def forecast(
    surveys: Iterable[Survey],
    growth_bytes: int | None = None,
    months: int = 12,
    fill: float | None = None,
) -> Forecast:
    """Dates, hosts to add and the safe ratio, as `forecast` gives them. Any order will do.

    :param surveys: From a generator, only one at a time is in memory.
    :param growth_bytes: What a cluster's pools gain in a month, in place of the surveys' trend.
    :param fill: The part of its size, above 0 and up to 1, that an image comes to write.
    """
    options = Options(growth_bytes, months, fill)
    with crushtool() as tool:
        readings = readings_in_one_pass(surveys, now := utc_now())
        return forecast_of(readings, lambda each: Studies(each, tool), options, now)


def verdict(
    survey: Survey,
    earlier: Iterable[Survey] = (),
    growth_bytes: int | None = None,
    months: int = 12,
    fill: float | None = None,
) -> Verdict:
    """How the disks stand and what to do, as `report` gives it. The rest is as for `forecast`.

    :param earlier: Those of earlier days, for dates.
    """
    readings = readings_in_one_pass(earlier, utc_now()) + readings_of(survey, is_present=True)
    options = Options(growth_bytes, months, fill)
    with crushtool() as tool:
        studies = Studies(survey, tool)
        return Assessment(studies, readings, options, utc_now()).verdict()


def top(earlier: Survey, later: Survey) -> Top:
    """What has grown between two surveys, by image and by project, as `top --from` gives it.

    :raises CapacityReporterError: If `earlier` is not the earlier one, or one has only the pools.
    """
    for survey in (earlier, later):
        survey.need(survey.descriptions)
    return Growth(Marks.of(earlier), later).top()
