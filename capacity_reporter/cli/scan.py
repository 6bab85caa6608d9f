"""`capacity-reporter scan`."""

import argparse
from collections.abc import Set
from dataclasses import replace

from capacity_reporter.cli import ceph_client, output, scan_groups, scan_images, source
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.exception import BadLogin, ConfigurationError
from capacity_reporter.model.cinder import CloudError
from capacity_reporter.survey import owners
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import CEPH_PARTS, Part, Survey
from capacity_reporter.usage.shared_disks import shared_disks, warnings
from capacity_reporter.views.holdings.rows import pool_rows


def run(arguments: argparse.Namespace) -> int:
    if arguments.size == 0:
        raise ConfigurationError("--size is 0; give the size of one volume, such as 100G")
    _warn_of_idle_flags(arguments)
    if arguments.project is not None or arguments.sort == "written":
        arguments.written = True
    parts = _parts(arguments)
    survey = _read(arguments, parts)
    if not survey.reports:
        return ceph_client.failure_status(survey.snapshot)
    pools = pool_rows(survey, arguments.pool, arguments.ratio or 1)
    reports = survey.reports.values()
    problems = problems_of(survey, parts, arguments.pool)
    if arguments.format == "table":
        output.print_problems(problems)
        output.print_warnings(w for each in reports for w in warnings(each.layout, arguments.pool))
    if _lists_images(arguments):
        scan_images.show(pools, survey, arguments, problems)
    elif arguments.by:
        scan_groups.show(pools, survey, arguments, problems)
    else:
        disks = [each for report in reports for each in shared_disks(report)]
        print_pools(pools, arguments, disks, problems)
    if any(isinstance(fault.error, ConfigurationError) for fault in survey.faults):
        return ConfigurationError.exit_status
    all_counted = all(p["complete"] for p in pools) and (arguments.pool or not survey.faults)
    return 0 if all_counted else 1


def _lists_images(arguments: argparse.Namespace) -> bool:
    return bool(arguments.images) or arguments.project is not None


def _parts(arguments: argparse.Namespace) -> Set[Part]:
    if not (_lists_images(arguments) or arguments.by):
        return set()
    parts = {Part.IMAGES, Part.DESCRIPTIONS} | ({Part.SNAPSHOT_USE} if arguments.written else set())
    if arguments.by == "project":
        return parts | owners.PARTS
    if arguments.by == "volume-type":
        return parts | {Part.VOLUMES}
    has_owners = arguments.capture or source.access_of(arguments).has_login
    if arguments.by == "namespace" or not (has_owners or arguments.project is not None):
        return parts
    return parts | owners.PARTS | ({Part.VOLUME_SNAPSHOTS} if arguments.written else set())


def _read(arguments: argparse.Namespace, parts: Set[Part]) -> Survey:
    view = scan_images if _lists_images(arguments) else scan_groups

    def read(wanted: Set[Part]) -> Survey:
        return source.survey_for(
            arguments, wanted, arguments.pool, lambda survey: view.described(survey, arguments)
        )

    try:
        return read(parts)
    except (CloudError, BadLogin) as error:
        # Images and their kinds need no login, so they are still listed if it fails.
        if not (arguments.images or arguments.by == "kind"):
            raise
        output.complain(problem := f"going on without the owners: {error}")
    return replace(read(parts & CEPH_PARTS), problems=(problem,))


def _warn_of_idle_flags(arguments: argparse.Namespace) -> None:
    is_list = _lists_images(arguments) or arguments.by
    if arguments.limit and not _lists_images(arguments):
        output.complain("--limit has no effect here; add --images to list the largest images")
    for flag in ("written", "sort"):
        if getattr(arguments, flag) and not is_list:
            output.complain(f"--{flag} has no effect here; add --images or --by")
    if (arguments.ratio or arguments.size) and is_list:
        output.complain("--ratio and --size are for the table of pools; remove --images or --by")
