"""`capacity-reporter scan`."""

import argparse
from collections.abc import Set

from capacity_reporter.cli import _source, ceph_client, output, scan_groups, scan_images
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.cloud.records import CloudError
from capacity_reporter.exception import CapacityReporterError, ConfigurationError
from capacity_reporter.planning._fullness import shared_disks, warnings
from capacity_reporter.planning._rows import pool_rows
from capacity_reporter.survey import _owners
from capacity_reporter.survey._value import Part, Survey


def run(arguments: argparse.Namespace) -> int:
    if arguments.size == 0:
        raise ConfigurationError("--size is 0; give the size of one volume, such as 100G")
    # Programs that call this may not know of the later flags.
    arguments = argparse.Namespace(**{"project": None, "sort": None} | vars(arguments))
    _warn_of_idle_flags(arguments)
    if arguments.project is not None or arguments.sort == "written":
        arguments.written = True
    survey = _read(arguments)
    if not survey.reports:
        return ceph_client.failure_status(survey.snapshot)
    pools = pool_rows(survey, arguments.pool, arguments.ratio or 1)
    reports = survey.reports.values()
    if arguments.format == "table":
        output.print_warnings(w for each in reports for w in warnings(each.layout, arguments.pool))
    if _lists_images(arguments):
        scan_images.show(pools, survey, arguments)
    elif arguments.by:
        scan_groups.show(pools, survey, arguments)
    else:
        print_pools(pools, arguments, [disks for each in reports for disks in shared_disks(each)])
    if any(isinstance(fault.error, ConfigurationError) for fault in survey.faults):
        return ConfigurationError.exit_status
    all_counted = all(p["complete"] for p in pools) and (arguments.pool or not survey.faults)
    return 0 if all_counted else 1


def _lists_images(arguments: argparse.Namespace) -> bool:
    return bool(arguments.images) or arguments.project is not None


def _read(arguments: argparse.Namespace) -> Survey:
    if not (_lists_images(arguments) or arguments.by):
        return _source.survey_for(arguments, set(), arguments.pool)
    view = scan_images if _lists_images(arguments) else scan_groups
    parts = {Part.IMAGES, Part.DESCRIPTIONS} | ({Part.SNAPSHOT_USE} if arguments.written else set())

    def read(more: Set[Part]) -> Survey:
        return _source.survey_for(
            arguments,
            parts | more,
            arguments.pool,
            lambda survey: view.described(survey, arguments),
        )

    owners = _owners.PARTS | ({Part.VOLUME_SNAPSHOTS} if arguments.written else set())
    if arguments.project is not None:
        return read(owners)
    if arguments.by == "project":
        return read(_owners.PARTS)
    if arguments.by == "volume-type":
        return read({Part.VOLUMES})
    if arguments.by == "namespace":
        return read(set())
    if getattr(arguments, "capture", None):
        return read(owners)
    if _can_log_in(arguments):
        try:
            return read(owners)
        except CloudError as error:
            output.complain(f"going on without the owners: {error}")
    return read(set())


def _can_log_in(arguments: argparse.Namespace) -> bool:
    """Images and their kinds need no login, so one that is given and fails is only a warning."""
    access = _source.access_of(arguments)
    try:
        return access.has_login and bool(access.log_in() and access.name_template())
    except CapacityReporterError as error:
        output.complain(f"going on without the owners: {error}")
        return False


def _warn_of_idle_flags(arguments: argparse.Namespace) -> None:
    is_list = _lists_images(arguments) or arguments.by
    if arguments.limit and not _lists_images(arguments):
        output.complain("--limit has no effect here; add --images to list the largest images")
    for flag in ("written", "sort"):
        if getattr(arguments, flag) and not is_list:
            output.complain(f"--{flag} has no effect here; add --images or --by")
    if (arguments.ratio or arguments.size) and is_list:
        output.complain("--ratio and --size are for the table of pools; remove --images or --by")
