"""`capacity-reporter rebalance`."""

import argparse
from collections.abc import Collection, Sequence

from capacity_reporter.cli import _source, ceph_client, rebalance_apply, rebalance_flags
from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.cloud.records import Catalog, Volume
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning.rebalance import _surveyed, recheck
from capacity_reporter.planning.rebalance.backends import service_of
from capacity_reporter.planning.rebalance.facts import Limits
from capacity_reporter.planning.rebalance.plan import Plan, decode
from capacity_reporter.survey._value import Part
from capacity_reporter.text import human_bytes, some_of

# About ten times the plan for a cloud of 100,000 volumes.
_MAX_PLAN_BYTES = 512 * 2**20
# The check before each move reads the rest for that one volume.
_TO_APPLY = frozenset({Part.IMAGES, Part.VOLUMES, Part.BACKENDS})


def run(arguments: argparse.Namespace) -> int:
    rebalance_flags.check(arguments)
    plan = None if arguments.plan is None else _load(arguments.plan)
    surveyor = _source.surveyor_for(arguments)
    if arguments.apply:
        locked = surveyor.cinder.volumes_with_status(["maintenance"])
        rebalance_apply.wait_for_earlier_moves(arguments, surveyor.cinder, locked)
        survey = surveyor.read(_TO_APPLY if plan else _surveyed.PARTS)
        _source.print_faults(survey.snapshot)
    else:
        survey = _source.survey_for(arguments, _surveyed.PARTS)
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    if plan:
        recheck.check_cloud(plan, _surveyed.facts_of(survey))
    else:
        catalog, volumes = survey.need(survey.backends).catalog, survey.need(survey.volumes)
        plan = _surveyed.plan_of(survey, _limits(arguments, catalog, volumes))
    print_plan(plan, arguments.format, is_applied=arguments.apply)
    if arguments.apply and not rebalance_apply.make_moves(arguments, plan, surveyor, survey):
        return 1
    is_incomplete = snapshot.faults or any(pool.problems for pool in plan.pools)
    return ceph_client.failure_status(snapshot) if is_incomplete else 0


def _load(path: str) -> Plan:
    try:
        with open(path, "rb") as file:
            saved = file.read(_MAX_PLAN_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(
            f"cannot read the plan {path} ({error.strerror}); give a file saved from -f json"
        ) from None
    if len(saved) > _MAX_PLAN_BYTES:
        raise ConfigurationError(
            f"{path} is larger than {human_bytes(_MAX_PLAN_BYTES)}; give a file saved from -f json"
        )
    return decode(saved)


def _limits(arguments: argparse.Namespace, catalog: Catalog, volumes: Sequence[Volume]) -> Limits:
    projects, ids = {each.project_id for each in volumes}, {each.id for each in volumes}
    return Limits(
        target_ratio=arguments.target_ratio,
        max_moves=arguments.max_moves,
        max_bytes=arguments.max_bytes,
        excluded_projects=_known(arguments.exclude_project, projects, "project"),
        excluded_volumes=_known(arguments.exclude_volume, ids, "volume"),
        drained=frozenset(_backend(name, catalog) for name in arguments.drain or ()),
        includes_attached=bool(arguments.attached),
        crosses_clusters=bool(arguments.between_clusters),
    )


def _known(given: Sequence[str] | None, ids: Collection[str], noun: str) -> frozenset[str]:
    """A mistyped id would leave its volumes free to move, so it is refused."""
    wanted = {text.strip().lower() for text in given or ()}
    found = frozenset(id_ for id_ in ids if id_.lower() in wanted)
    if unknown := wanted - {id_.lower() for id_ in found}:
        raise ConfigurationError(
            f"no volume has the {noun} id {min(unknown)}; give --exclude-{noun} one id from "
            f"`openstack {noun} list`, not a name"
        )
    return found


def _backend(given: str, catalog: Catalog) -> str:
    """`host@section`, from any of the names that Cinder's commands show."""
    wanted = service_of(given.strip())
    found = {
        service.name
        for service in catalog.services
        if wanted in (service.name, service.host, service.name.rpartition("@")[2])
    }
    if len(found) != 1:
        names = sorted(found or {service.name for service in catalog.services})
        raise ConfigurationError(
            f"{'several backends are' if found else 'no backend is'} named {given}; give --drain "
            f"one of: {some_of(names, 20)}"
        )
    return found.pop()
