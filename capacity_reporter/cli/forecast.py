"""`capacity-reporter forecast`."""

import argparse
from collections.abc import Sequence

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.cli.studies import studier
from capacity_reporter.survey.gaps import absences
from capacity_reporter.survey.value import utc_now
from capacity_reporter.text import percent_text, pools_named, size_text
from capacity_reporter.views.forecast import cluster, words
from capacity_reporter.views.forecast.rows import DisksRow, Forecast, QuotaRow

_NOT_IN_CSV = (
    "safe_ratio_working",
    "largest_project",
    "projects",
    "purchase",
    "track_record",
    "promised_by_quotas",
)
# Columns are only ever added at the end, and so after those of a quota.
_LAST = ("safe_ratio_low", "safe_ratio_high")


def add_flags(command: argparse.ArgumentParser) -> None:
    flags.add_forecast_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    survey, readings = Source(arguments).history(cluster.PARTS, cluster.WITHOUT_LOGIN)
    if not readings:
        output.complain(words.HOW_TO_GET_DATES)
        return failure_status(survey)
    options = cluster.Options(arguments.growth, arguments.months, arguments.fill)
    with studier() as studies_of:
        forecast = cluster.forecast_of(readings, studies_of, options, utc_now())
    problems = list(dict.fromkeys([*survey.skipped_files, *forecast.problems]))
    if arguments.format == "table":
        output.print_problems(problems)
        _print(forecast)
    else:
        every = dict.fromkeys([*output.columns_of(DisksRow), *output.columns_of(QuotaRow)])
        names = sorted((name for name in every if name not in _NOT_IN_CSV), key=_LAST.__contains__)
        columns = ["kind", *names]
        rows = [
            dict.fromkeys(columns) | row | {"kind": kind}
            for kind, own in (("disks", forecast.disks), ("quota", forecast.quotas))
            for row in output.as_dicts(own)
        ]
        output.print_data(arguments.format, forecast, rows, columns, problems)
    # A service that a cloud need not have does not change the status.
    absent = set(absences(survey, cluster.PARTS))
    return 0 if absent.issuperset(problems) else 1


def _print(forecast: Forecast) -> None:
    has_clusters = len({row.fsid for row in (*forecast.disks, *forecast.quotas)}) > 1
    for position, row in enumerate(forecast.disks):
        print(end="\n" * bool(position))
        where = f" in cluster {row.fsid}, as of {row.counted_at:%Y-%m-%d}" * has_clusters
        output.print_line(f"Disks {row.name}, of {pools_named(row.pools)}{where}")
        _print_disks(row)
    if not forecast.disks:
        output.print_line("No pool that may hold RBD images has any disk.")
    if forecast.quotas:
        print()
        _print_quotas(forecast.quotas, has_clusters)
    output.print_notes(forecast.notes)


def _print_disks(row: DisksRow) -> None:
    has_growth = row.pace is not None
    written, use = size_text(row.used_bytes), percent_text(row.fullest_osd_use)
    lines: dict[str, Sequence[str | None]] = {
        "Today": [f"{written} is written, and the fullest OSD is {use} full."],
        "Growth": [words.growth(row) if has_growth else None, words.track_record(row)],
        "Lasts": [words.nearfull(row), words.recovery(row)],
        "Purchase": list(words.purchase(row)),
        "Projects": [words.grown_most(row)],
        "Safe ratio": [*words.safe_ratio(row), words.largest_project(row)],
        "Quotas": [words.promised(row)],
    }
    for label, texts in lines.items():
        for position, text in enumerate(filter(None, texts)):
            output.print_beside("" if position else f"  {label}", text, 14)


def _print_quotas(quotas: Sequence[QuotaRow], has_clusters: bool) -> None:
    def cells(row: QuotaRow) -> list[str]:
        day = "already" if words.is_past(row, row.nearfull_date) else row.nearfull_date
        return [
            row.name + f" in {row.fsid}" * has_clusters,
            size_text(row.quota_bytes),
            percent_text(row.used_bytes / row.quota_bytes),
            size_text(row.growth_bytes_a_month),
            *(str(each or "-") for each in (day, row.nearfull_earliest, row.nearfull_latest)),
        ]

    headers = ("Quota of", "Size", "Used", "A month", "Nearly full", "Earliest", "Latest")
    output.print_table(headers, map(cells, quotas), right=range(1, len(headers)))
