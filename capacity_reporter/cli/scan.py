"""`capacity-reporter scan`."""

import argparse
from collections.abc import Set
from dataclasses import replace

from capacity_reporter.cli import flags, output, scan_groups, scan_images
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.exception import BadLogin, CloudError, ConfigurationError
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import CEPH_PARTS, OWNER_PARTS, Part, Survey
from capacity_reporter.usage.shared_disks import shared_disks, warnings
from capacity_reporter.views.holdings.pools import pool_rows


def add_flags(command: argparse.ArgumentParser) -> None:
    flags.add_source_flags(command)
    command.add_argument(
        "--pool",
        action="append",
        default=[],
        metavar="NAME",
        help="print only this pool; may be repeated",
    )
    flags.add_login_flags(command)
    instead = command.add_mutually_exclusive_group()
    instead.add_argument("--images", action="store_true", help="list the images, largest first")
    instead.add_argument(
        "--by",
        choices=("project", "kind", "volume-type", "namespace"),
        help="add up the images in these groups; project and volume-type need a login",
    )
    instead.add_argument(
        "--project",
        metavar="ID_OR_NAME",
        help="list the images and snapshots that this project holds; this needs a login",
    )
    command.add_argument(
        "--sort",
        choices=("size", "written"),
        help="what comes first in a list: the most provisioned (the default), or the most written",
    )
    command.add_argument(
        "--ratio",
        type=flags.ratio,
        help="show what can still be provisioned up to this ratio (default: 1, with --size)",
    )
    command.add_argument(
        "--size", type=flags.size, help="show how many more volumes of this size fit, such as 100G"
    )
    command.add_argument(
        "--written", action="store_true", help="with --images or --by, also read written bytes"
    )
    command.add_argument(
        "--limit",
        type=flags.whole_number(10**9),
        metavar="N",
        help="list only the first N images (default: 100 in a table, otherwise all)",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.size == 0:
        raise ConfigurationError("--size is 0; give the size of one volume, such as 100G")
    _warn_of_idle_flags(arguments)
    if arguments.project is not None or arguments.sort == "written":
        arguments.written = True
    source = Source(arguments)
    parts = _parts(arguments, source.access.has_login)
    survey = _read(source, arguments, parts)
    if not survey.reports:
        return failure_status(survey)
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
    all_counted = all(p.complete for p in pools) and (arguments.pool or not survey.faults)
    return 0 if all_counted else 1


def _lists_images(arguments: argparse.Namespace) -> bool:
    return bool(arguments.images) or arguments.project is not None


def _parts(arguments: argparse.Namespace, has_login: bool) -> Set[Part]:
    if not (_lists_images(arguments) or arguments.by):
        return set()
    parts = {Part.IMAGES, Part.DESCRIPTIONS} | ({Part.SNAPSHOT_USE} if arguments.written else set())
    if arguments.by == "project":
        return parts | OWNER_PARTS | {Part.QUOTAS}
    if arguments.by == "volume-type":
        return parts | {Part.VOLUMES}
    has_owners = arguments.capture or has_login
    if arguments.by == "namespace" or not (has_owners or arguments.project is not None):
        return parts
    return parts | OWNER_PARTS | ({Part.VOLUME_SNAPSHOTS} if arguments.written else set())


def _read(source: Source, arguments: argparse.Namespace, parts: Set[Part]) -> Survey:
    view = scan_images if _lists_images(arguments) else scan_groups

    def read(wanted: Set[Part]) -> Survey:
        return source.survey(wanted, arguments.pool, lambda found: view.described(found, arguments))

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
    for flag, is_given in (("written", arguments.written), ("sort", arguments.sort)):
        if is_given and not is_list:
            output.complain(f"--{flag} has no effect here; add --images or --by")
    if (arguments.ratio or arguments.size) and is_list:
        output.complain("--ratio and --size are for the table of pools; remove --images or --by")
