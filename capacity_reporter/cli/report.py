"""`capacity-reporter report`."""

import argparse
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from capacity_reporter.cli import ceph_client, cloud_client, output, rebalance_facts
from capacity_reporter.cli.auditor import run_audit
from capacity_reporter.cli.scan_groups import project_groups
from capacity_reporter.driver import Place
from capacity_reporter.exception import CapacityReporterError, ConfigurationError
from capacity_reporter.page.render import CinderFacts, render
from capacity_reporter.summary import pool_summaries
from capacity_reporter.watch.details import written_bytes
from capacity_reporter.watch.snapshot import Snapshot
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def run(arguments: argparse.Namespace) -> int:
    path: Path = arguments.output
    # Before the walk, so that a mistake is not found out after a long wait.
    if path.is_dir() or not path.parent.is_dir():
        raise ConfigurationError(
            f"cannot write {path}; give a file's name in an existing directory"
        )
    cinder = cloud_client.log_in(arguments) if cloud_client.has_login(arguments) else None
    watcher = ceph_client.watcher_for(arguments)
    snapshot = ceph_client.count(watcher, with_images=bool(cinder))
    if not snapshot.reports:
        return ceph_client.failure_status(snapshot)
    made_at = datetime.now().astimezone()
    facts, problems = None, []
    if cinder:
        try:
            facts = _ask(arguments, cinder, watcher, snapshot)
            problems = facts.audit["problems"]
        except CapacityReporterError as error:
            # What Ceph said is still worth having.
            problems = [str(error)]
    for problem in problems:
        output.complain(problem)
    _write(path, render(snapshot, made_at, problems, facts))
    pools = (pool for report in snapshot.reports.values() for pool in pool_summaries(report))
    complete = all(pool["complete"] for pool in pools) and not (problems or snapshot.faults)
    result = {"output": str(path), "complete": complete}
    if arguments.format == "table":
        output.print_line(f"Wrote {path}{'' if complete else ', which is incomplete'}.")
    else:
        output.print_data(arguments.format, result, [result], list(result))
    return 0 if complete else ceph_client.failure_status(snapshot)


def _ask(
    arguments: argparse.Namespace, cinder: "Cinder", watcher: Watcher, snapshot: Snapshot
) -> CinderFacts:
    volumes = cinder.volumes()
    listed = (image for image in snapshot.images if image.place is Place.LISTED)
    written = written_bytes(watcher.sessions, listed)
    return CinderFacts(
        projects=project_groups(arguments, snapshot.images, volumes, written),
        audit=run_audit(arguments, cinder, watcher.sessions, snapshot, volumes),
        plan=rebalance_facts.default_plan(arguments, watcher, snapshot, cinder, volumes),
    )


def _write(path: Path, page: str) -> None:
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigurationError(
            f"cannot write {path} ({error.strerror}); give another --output"
        ) from None
