"""From a command's flags to its survey."""

import argparse
import contextlib
import sys
import time
from collections.abc import Callable, Collection, Iterator, Set

from capacity_reporter.cli import output
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.surveyor import Choice, Surveyor
from capacity_reporter.survey.gaps import failed_reads
from capacity_reporter.survey.value import IDLE_DAYS, Part, Survey
from capacity_reporter.views.audit.words import age_text
from capacity_reporter.watch.watcher import Watcher


def access_of(arguments: argparse.Namespace) -> Access:
    """Only `rebalance` has `--host-config`, and only it looks for a cinder.conf by itself."""
    access = Access(
        tuple(arguments.config),
        arguments.ceph_conf,
        arguments.id,
        arguments.keyring,
        arguments.timeout,
        vars(arguments).get("os_cloud"),
        tuple(vars(arguments).get("host_config", ())),
    )
    is_live_rebalance = arguments.command == "rebalance" and arguments.capture is None
    return access.with_default_config() if is_live_rebalance else access


def survey_for(
    arguments: argparse.Namespace,
    parts: Set[Part] = frozenset(),
    named_pools: Collection[str] = (),
    described: Choice | None = None,
    keeps_going: bool = False,
) -> Survey:
    """From `--from`, or else from the cloud, as `Surveyor.read`. It prints what was not read."""
    if (path := getattr(arguments, "capture", None)) is None:
        survey = surveyor_for(arguments).read(parts, named_pools, described, keeps_going)
    else:
        from capacity_reporter.survey import shelf

        refuse_other_sources(access_of(arguments))
        print_age(survey := shelf.newest(path, parts))
    print_gaps(survey, parts, arguments.format)
    return survey


def print_gaps(survey: Survey, parts: Set[Part], form: str) -> None:
    """On standard error, unless a table is about to say the same on that terminal."""
    if not (survey.reports and form == "table" and sys.stdout.isatty() and sys.stderr.isatty()):
        for line in failed_reads(survey, parts):
            output.complain(line)


def refuse_other_sources(access: Access) -> None:
    if access != Access():
        raise ConfigurationError(
            "--from reads nothing but its file; remove --config-file, and the flags that find "
            "Ceph or OpenStack"
        )


def print_age(survey: Survey, capture_count: int = 1) -> None:
    age = age_text(max(0, round(time.time() - survey.taken_at.timestamp())))
    which = "a capture" if capture_count == 1 else f"{capture_count:,} captures, the last"
    output.print_line(
        f"From {which} of {survey.taken_at:%Y-%m-%d %H:%M %Z}, which is {age} old.", sys.stderr
    )


def surveyor_for(arguments: argparse.Namespace) -> Surveyor:
    idle_days = vars(arguments).get("idle_days") or IDLE_DAYS
    return Surveyor(access_of(arguments), progress_bar, idle_days)


@contextlib.contextmanager
def progress_bar(watcher: Watcher) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich import console, progress

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "pools, {task.fields[images]} images",
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None, images=0)

        def update() -> None:
            walks = watcher.snapshot().walks.values()
            bar.update(
                task,
                total=len(walks) or None,
                completed=sum(walk.is_counted for walk in walks),
                images=sum(walk.images_seen for walk in walks),
            )

        yield update
