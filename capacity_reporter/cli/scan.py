"""`capacity-reporter scan`."""

import argparse

from capacity_reporter.cli import ceph_client, cloud_client, output
from capacity_reporter.cli.scan_groups import print_groups
from capacity_reporter.cli.scan_images import print_images
from capacity_reporter.cli.scan_pools import print_pools
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning._fullness import shared_disks, warnings
from capacity_reporter.summary import pool_summaries
from capacity_reporter.text import some_of

_POOLS_SUGGESTED = 20


def run(arguments: argparse.Namespace) -> int:
    if arguments.size == 0:
        raise ConfigurationError("--size is 0; give the size of one volume, such as 100G")
    _warn_of_idle_flags(arguments)
    # Before the walk, so that a wrong login is not found out after a long wait.
    cinder = cloud_client.log_in(arguments) if arguments.by == "project" else None
    watcher = ceph_client.watcher_for(arguments, arguments.pool)
    snapshot = ceph_client.count(watcher, with_images=bool(arguments.images or arguments.by))
    if not snapshot.reports:
        return ceph_client.failure_status(snapshot)
    pools = [
        pool
        for report in snapshot.reports.values()
        for pool in pool_summaries(report, target_ratio=arguments.ratio or 1, walks=snapshot.walks)
    ]
    names = [pool["name"] for pool in pools]
    if unknown := [name for name in arguments.pool if name not in names]:
        choices = some_of(names, _POOLS_SUGGESTED) or "(there is none)"
        raise ConfigurationError(f"no pool is named {unknown[0]}; give one of: {choices}")
    pools = [pool for pool in pools if not arguments.pool or pool["name"] in arguments.pool]
    reports = snapshot.reports.values()
    if arguments.format == "table":
        output.print_warnings(w for each in reports for w in warnings(each.layout, arguments.pool))
    if arguments.images:
        print_images(pools, snapshot, watcher.sessions, arguments)
    elif arguments.by:
        print_groups(pools, snapshot, watcher.sessions, cinder, arguments)
    else:
        print_pools(pools, arguments, [disks for each in reports for disks in shared_disks(each)])
    if any(isinstance(fault.error, ConfigurationError) for fault in snapshot.faults):
        return ConfigurationError.exit_status
    all_counted = all(p["complete"] for p in pools) and (arguments.pool or not snapshot.faults)
    return 0 if all_counted else 1


def _warn_of_idle_flags(arguments: argparse.Namespace) -> None:
    if arguments.limit and not arguments.images:
        output.complain("--limit has no effect here; add --images to list the largest images")
    if arguments.written and not (arguments.images or arguments.by):
        output.complain("--written has no effect here; add --images or --by")
    if (arguments.ratio or arguments.size) and (arguments.images or arguments.by):
        output.complain("--ratio and --size are for the table of pools; remove --images or --by")
