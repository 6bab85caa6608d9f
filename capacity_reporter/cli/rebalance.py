"""`capacity-reporter rebalance`."""

import argparse
from collections.abc import Collection, Sequence

from capacity_reporter.cli import _source, ceph_client, rebalance_apply, rebalance_flags
from capacity_reporter.cli._rebalance_left import print_left
from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.cloud.records import Catalog, Volume
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning._remains import remains_of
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
    surveyor, parts = _source.surveyor_for(arguments), _TO_APPLY if plan else _parts(arguments)
    if arguments.apply:
        cinder = surveyor.cinder
        moving = [*cinder.migrating_volumes(), *cinder.volumes_with_status(["retyping"])]
        rebalance_apply.wait_for_earlier_moves(arguments, cinder, moving)
        _source.print_gaps(survey := surveyor.read(parts), parts, arguments.format)
    else:
        survey = _source.survey_for(arguments, parts)
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    if plan:
        recheck.check_cloud(plan, _surveyed.facts_of(survey))
    else:
        catalog, volumes = survey.need(survey.backends).catalog, survey.need(survey.volumes)
        plan = _surveyed.plan_of(survey, _limits(arguments, catalog, volumes))
    if getattr(arguments, "left", None):
        print_left(plan, survey.project_names or {}, arguments.format)
    else:
        print_plan(plan, arguments.format, arguments.apply, remains_of(survey, plan))
    if arguments.apply and not rebalance_apply.make_moves(arguments, plan, surveyor, survey):
        return 1
    is_incomplete = snapshot.faults or any(pool.problems for pool in plan.pools)
    return ceph_client.failure_status(snapshot) if is_incomplete else 0


def _parts(arguments: argparse.Namespace) -> frozenset[Part]:
    given = vars(arguments).get
    parts = _surveyed.parts_for(bool(given("attached") or given("live")), bool(given("retype")))
    return parts | {Part.PROJECT_NAMES} if given("left") else parts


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
    given = vars(arguments).get
    return Limits(
        target_ratio=arguments.target_ratio,
        max_moves=arguments.max_moves,
        max_bytes=arguments.max_bytes,
        excluded_projects=_known(arguments.exclude_project, projects, "project"),
        excluded_volumes=_known(arguments.exclude_volume, ids, "volume"),
        drained=frozenset(_backend(name, catalog) for name in arguments.drain or ()),
        includes_attached=bool(arguments.attached),
        crosses_clusters=bool(arguments.between_clusters),
        is_live=bool(given("live")),
        allows_full_copies=bool(given("allow_full_copies")),
        retypes=_retypes(given("retype") or (), catalog),
    )


def _retypes(pairs: Sequence[str], catalog: Catalog) -> dict[str, str]:
    """A type's name may have an equals sign of its own."""
    known, retypes = catalog.extra_specs, dict[str, str]()
    for pair in pairs:
        splits = [
            (pair[:at].strip(), pair[at + 1 :].strip()) for at, c in enumerate(pair) if c == "="
        ]
        found = [(old, new) for old, new in splits if old in known and new in known and old != new]
        if len(found) != 1:
            raise ConfigurationError(
                f"--retype {pair} does not name two volume types; give OLD=NEW, with two of: "
                f"{some_of(sorted(known), 20)}"
            )
        [(old, new)] = found
        if retypes.setdefault(old, new) != new:
            raise ConfigurationError(f"--retype gives type {old} two new types; give it one")
    return retypes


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
