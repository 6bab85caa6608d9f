"""`capacity-reporter rebalance`."""

import argparse
from collections.abc import Sequence

from capacity_reporter.cli import ceph_client, rebalance_apply, rebalance_flags, source
from capacity_reporter.cli.rebalance_left import print_left
from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.cinder import Catalog
from capacity_reporter.moving import clearance
from capacity_reporter.survey.value import Part
from capacity_reporter.text import human_bytes
from capacity_reporter.views.rebalance import surveyed
from capacity_reporter.views.rebalance.asked import not_two_types
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Plan, decode
from capacity_reporter.views.rebalance.reasons import Reason
from capacity_reporter.views.rebalance.remains import remains_of

# About ten times the plan for a cloud of 100,000 volumes.
_MAX_PLAN_BYTES = 512 * 2**20
# The check before each move reads the rest for that one volume.
_TO_APPLY = frozenset({Part.IMAGES, Part.VOLUMES, Part.BACKENDS})


def run(arguments: argparse.Namespace) -> int:
    rebalance_flags.check(arguments)
    plan = None if arguments.plan is None else _load(arguments.plan)
    parts = _TO_APPLY if plan else _parts(arguments)
    if arguments.apply:
        surveyor = source.surveyor_for(arguments)
        survey = rebalance_apply.survey_before_moves(arguments, surveyor, parts)
    else:
        survey = source.survey_for(arguments, parts)
    if not (snapshot := survey.snapshot).reports:
        return ceph_client.failure_status(snapshot)
    is_well = not arguments.apply or rebalance_apply.check_earlier_moves(surveyor, survey)
    if plan:
        facts = surveyed.facts_of(survey, is_applied=True)
        clearance.check_cloud(plan, facts, arguments.ignore_hints)
    else:
        limits = _limits(arguments, survey.need(survey.backends).catalog)
        plan = surveyed.plan_of(survey, limits, arguments.apply)
        # A script must learn that it has stopped doing its job.
        is_well &= not (arguments.apply and _lacks_a_flag(plan))
    if arguments.left:
        print_left(plan, survey.project_names or {}, arguments.format)
    else:
        print_plan(plan, arguments.format, arguments.apply, remains_of(survey, plan))
    if arguments.apply and (
        status := rebalance_apply.make_moves(arguments, plan, surveyor, survey)
    ):
        return status
    is_incomplete = snapshot.faults or any(pool.problems for pool in plan.pools)
    return ceph_client.failure_status(snapshot) if is_incomplete or not is_well else 0


def _lacks_a_flag(plan: Plan) -> bool:
    reasons = (Reason.NOT_CONFIGURED, Reason.HINTS)
    said = {s.explanation for s in plan.skipped} | {b.explanation for b in plan.closed_backends}
    return any(reason.value in said for reason in reasons)


def _parts(arguments: argparse.Namespace) -> frozenset[Part]:
    parts = surveyed.parts_for(bool(arguments.attached or arguments.live), bool(arguments.retype))
    return parts | {Part.PROJECT_NAMES} if arguments.left else parts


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


def _limits(arguments: argparse.Namespace, catalog: Catalog) -> Limits:
    return Limits(
        target_ratio=arguments.target_ratio,
        max_moves=arguments.max_moves,
        max_bytes=arguments.max_bytes,
        excluded_projects=frozenset(arguments.exclude_project or ()),
        excluded_volumes=frozenset(arguments.exclude_volume or ()),
        drained=frozenset(arguments.drain or ()),
        includes_attached=bool(arguments.attached),
        crosses_clusters=bool(arguments.between_clusters),
        is_live=bool(arguments.live),
        allows_full_copies=bool(arguments.allow_full_copies),
        retypes=_retypes(arguments.retype or (), catalog),
        ignores_hints=arguments.ignore_hints,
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
            raise not_two_types(pair, catalog)
        [(old, new)] = found
        if retypes.setdefault(old, new) != new:
            raise ConfigurationError(f"--retype gives type {old} two new types; give it one")
    return retypes
