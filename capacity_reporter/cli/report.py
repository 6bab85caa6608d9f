"""`capacity-reporter report`."""

import argparse

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.cli.studies import studier
from capacity_reporter.cli.target import Target
from capacity_reporter.page.render import render
from capacity_reporter.views.forecast.cluster import WITHOUT_LOGIN, Options
from capacity_reporter.views.overview import PARTS, overview_of


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the file, or - for standard output"
    )
    flags.add_forecast_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    target = Target(arguments, is_capture=False)
    survey, readings = Source(arguments).history(PARTS, WITHOUT_LOGIN)
    if not survey.reports:
        return failure_status(survey)
    options = Options(arguments.growth, arguments.months, arguments.fill)
    with studier() as studies_of:
        overview = overview_of(studies_of(survey), readings, options)
    for failure in overview.failures:
        output.complain(failure)
    page, problems = render(overview), overview.problems
    target.write(page.encode(), problems, f"{', which is incomplete' * bool(problems)}.")
    is_counted = all(pool.complete for pool in overview.pools)
    has_failed = overview.failures or survey.problems or survey.faults or survey.skipped_files
    return 0 if is_counted and not has_failed else failure_status(survey)
