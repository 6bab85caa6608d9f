"""`capacity-reporter rebalance`."""

import argparse
from collections.abc import Sequence
from dataclasses import replace

from capacity_reporter.cli import rebalance_apply, rebalance_flags
from capacity_reporter.cli.rebalance_left import print_left
from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.cli.source import Source, access_of, failure_status
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.cinder import Catalog
from capacity_reporter.moving.run import PARTS_FOR_A_SAVED_PLAN, Run, lacks_a_flag
from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.text import human_bytes
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance import surveyed
from capacity_reporter.views.rebalance.asked import check_limits, not_two_types
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Plan, decode
from capacity_reporter.views.rebalance.remains import (
    remaining_images,
    remaining_volumes,
)

# About ten times the plan for a cloud of 100,000 volumes.
_MAX_PLAN_BYTES = 512 * 2**20


def add_flags(command: argparse.ArgumentParser) -> None:
    rebalance_flags.add(command)


def run(arguments: argparse.Namespace) -> int:
    rebalance_flags.check(arguments)
    check_limits(_limits(arguments, None))
    plan = None if arguments.plan is None else _load(arguments.plan)
    parts = PARTS_FOR_A_SAVED_PLAN if plan else _parts(arguments)
    access = replace(access_of(arguments), host_configs=tuple(arguments.host_config))
    source = Source(arguments, access if arguments.capture else access.with_default_config())
    with crushtool() as tool:
        if arguments.apply:
            run = Run(source.surveyor, parts, tool, arguments.move_timeout, rebalance_apply.say)
            source.print_gaps(run.survey, parts)
            return (
                _apply(arguments, run, plan) if run.survey.reports else failure_status(run.survey)
            )
        if not (survey := source.survey(parts)).reports:
            return failure_status(survey)
        plan = surveyed.plan_of(Studies(survey, tool), limits := _limits(arguments, survey))
    if arguments.left:
        print_left(plan, remaining_volumes(survey, plan, limits), arguments.format)
    else:
        print_plan(plan, arguments.format, False, remaining_images(survey, plan))
    return _status(plan, survey, is_well=True)


def _apply(arguments: argparse.Namespace, run: Run, plan: Plan | None) -> int:
    survey, limits = run.survey, None
    is_well = rebalance_apply.check_earlier_moves(run)
    if plan:
        run.check_saved(plan, arguments.ignore_hints)
    else:
        is_well &= not lacks_a_flag(plan := run.plan(limits := _limits(arguments, survey)))
    print_plan(plan, arguments.format, True, remaining_images(survey, plan))
    return rebalance_apply.make_moves(arguments, plan, run, limits) or _status(
        plan, survey, is_well
    )


def _status(plan: Plan, survey: Survey, is_well: bool) -> int:
    is_incomplete = survey.faults or any(pool.problems for pool in plan.pools)
    return failure_status(survey) if is_incomplete or not is_well else 0


def _parts(arguments: argparse.Namespace) -> frozenset[Part]:
    parts = surveyed.parts_for(bool(arguments.attached or arguments.live), bool(arguments.retype))
    # A step may be to delete a snapshot that an image is made of.
    return parts | {Part.GLANCE_IMAGES} if arguments.left else parts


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


def _limits(arguments: argparse.Namespace, survey: Survey | None) -> Limits:
    """Before the cloud is read, the pairs of types cannot be told apart."""
    pairs = arguments.retype or ()
    catalog = survey.need(survey.backends).catalog if survey else None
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
        retypes=_retypes(pairs, catalog) if catalog else dict.fromkeys(pairs, ""),
        ignores_hints=arguments.ignore_hints,
        target_use=arguments.target_use,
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
