"""`capacity-reporter scan`."""

import argparse

from capacity_reporter.cli import _source, ceph_client, output, scan_groups, scan_images
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning._fullness import shared_disks, warnings
from capacity_reporter.planning._rows import pool_rows
from capacity_reporter.survey._value import Part


def run(arguments: argparse.Namespace) -> int:
    if arguments.size == 0:
        raise ConfigurationError("--size is 0; give the size of one volume, such as 100G")
    _warn_of_idle_flags(arguments)
    parts = {Part.IMAGES} if arguments.images or arguments.by else set()
    if parts and arguments.written:
        parts.add(Part.DESCRIPTIONS)
    if arguments.by == "project":
        parts |= {Part.VOLUMES, Part.PROJECT_NAMES}
    shown = scan_images.shown if arguments.images else scan_groups.added_up
    survey = _source.survey_for(arguments, parts, arguments.pool, lambda s: shown(s, arguments))
    if not survey.reports:
        return ceph_client.failure_status(survey.snapshot)
    pools = pool_rows(survey, arguments.pool, arguments.ratio or 1)
    reports = survey.reports.values()
    if arguments.format == "table":
        output.print_warnings(w for each in reports for w in warnings(each.layout, arguments.pool))
    if arguments.images:
        scan_images.show(pools, survey, arguments)
    elif arguments.by:
        scan_groups.show(pools, survey, arguments)
    else:
        print_pools(pools, arguments, [disks for each in reports for disks in shared_disks(each)])
    if any(isinstance(fault.error, ConfigurationError) for fault in survey.faults):
        return ConfigurationError.exit_status
    all_counted = all(p["complete"] for p in pools) and (arguments.pool or not survey.faults)
    return 0 if all_counted else 1


def _warn_of_idle_flags(arguments: argparse.Namespace) -> None:
    if arguments.limit and not arguments.images:
        output.complain("--limit has no effect here; add --images to list the largest images")
    if arguments.written and not (arguments.images or arguments.by):
        output.complain("--written has no effect here; add --images or --by")
    if (arguments.ratio or arguments.size) and (arguments.images or arguments.by):
        output.complain("--ratio and --size are for the table of pools; remove --images or --by")
