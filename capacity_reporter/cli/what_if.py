"""`capacity-reporter what-if`."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter.cli import flags, output
from capacity_reporter.cli.source import Source, failure_status
from capacity_reporter.cli.studies import studier
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.text import percent_text, size_text, some_of, times_text
from capacity_reporter.views.losses import names, words
from capacity_reporter.views.losses.by_rules import Changes
from capacity_reporter.views.losses.rows import After, PoolState, WhatIfRow
from capacity_reporter.views.losses.what_if import PARTS, what_if_of

_COLUMNS = (
    *("name", "fsid", "worst_loss", "worst_loss_type", "storage_ratio_if_balanced"),
    *("complete", "problems"),
    *(f"before_{key}" for key in output.columns_of(PoolState)),
    *(f"after_{key}" for key in output.columns_of(After)),
    *("worst_backfilled_loss", "worst_backfilled_loss_type"),
    *(f"after_backfilled_{key}" for key in output.columns_of(After)),
)
_MOST_FATES = 12
_LEGEND = {
    "Ratio": "Provisioned / capacity. At 1.00x the pool would be just full if every image were "
    "written to its end.",
    "Available": "What can still be provisioned before the ratio is 1.00x.",
    "Fullest": "How full the pool's fullest OSD is with written data: now, after recovery, and "
    "once the balancer has done all that it can. The second decides whether recovery ends. "
    "~ marks an estimate.",
    "Result": "The worst that follows: data is lost, I/O stops, copies stay short, the disks get "
    "too full for backfill, or it recovers.",
}


def add_flags(command: argparse.ArgumentParser) -> None:
    flags.add_source_flags(command)
    for flag, metavar, kind, text in (
        ("--without", "NAME", str, "lose this OSD (as osd.7), host or rack"),
        ("--add-host", "LIKE", str, "add a host with the same disks as this one, beside it"),
        ("--add-osd", "LIKE", str, "add an OSD like this one (as osd.7) to its host"),
        ("--write", "POOL=SIZE", flags.pool_and_size, "write this much more, before replication"),
        ("--grow", "POOL=SIZE", flags.pool_and_size, "provision this much more, as in vms=2T"),
        ("--quota", "POOL=SIZE", flags.pool_and_size, "set the pool's quota; 0 removes it"),
    ):
        help_ = f"{text}; may be repeated"
        command.add_argument(
            flag, action="append", default=[], type=kind, metavar=metavar, help=help_
        )


def run(arguments: argparse.Namespace) -> int:
    grow, quota, write = (
        _once_each("--grow", arguments.grow),
        _once_each("--quota", arguments.quota),
        _once_each("--write", arguments.write),
    )
    survey = Source(arguments).survey(PARTS, named_pools=[*grow, *quota, *write])
    if not survey.reports:
        return failure_status(survey)
    added = names.additions(survey, arguments.add_host, arguments.add_osd)
    asked = Changes(tuple(arguments.without), added, grow, quota, write)
    with studier() as studies_of:
        answer = what_if_of(studies_of(survey), asked)
    if arguments.format == "table":
        output.print_problems(answer.problems)
        _print_fates(list(words.fates(answer.pools, survey.topologies, asked)))
        _print_table(answer.pools, asked)
        output.print_notes([*_problems(answer.pools), *answer.notes])
        output.print_legend(_LEGEND)
    else:
        document = {"pools": answer.pools, "notes": answer.notes}
        flat = list(map(_flattened, output.as_dicts(answer.pools)))
        output.print_data(arguments.format, document, flat, _COLUMNS, answer.problems)
    is_whole = not survey.faults and all(row.complete for row in answer.pools)
    return 0 if is_whole else failure_status(survey)


def _flattened(row: dict[str, Any]) -> dict[str, Any]:
    states = ((when, row[when] or {}) for when in ("before", "after", "after_backfilled"))
    nested = {f"{when}_{key}": value for when, state in states for key, value in state.items()}
    return dict.fromkeys(_COLUMNS) | row | nested


def _once_each(flag: str, pairs: Sequence[tuple[str, int]]) -> dict[str, int]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise ConfigurationError(f"{flag} names pool {name} twice; give it once")
    return dict(pairs)


def _print_fates(fates: Sequence[words.Fate]) -> None:
    for fate in fates[:_MOST_FATES]:
        output.print_line(fate.text)
    if fates[_MOST_FATES:]:
        output.print_line(
            f"And {len(fates) - _MOST_FATES:,} more, none of them worse: see the table."
        )
    if fates:
        print()


def _print_table(pools: Sequence[WhatIfRow], asked: Changes) -> None:
    is_default = asked == Changes()

    def cells(row: WhatIfRow, loss: str | None, after: After) -> list[str]:
        before, label = row.before, words.LABELS[after.outcome]
        is_estimate = after.remapped_by == "estimate" and after.fullest_osd_use is not None
        return [
            row.name + ("" if row.complete else " *"),
            *[loss or "-"] * is_default,
            "fits" if after.recoverable and not (loss or asked.without) else label,
            percent_text(before.fullest_osd_use),
            "~" * (is_estimate and bool(loss or asked.without or asked.add_like))
            + percent_text(after.fullest_osd_use),
            percent_text(after.fullest_osd_use_if_balanced),
            *(times_text(state.virtual_usage_ratio) for state in (before, after)),
            *(size_text(state.available_bytes) for state in (before, after)),
        ]

    left = ["\nPool", *["\nLoss"] * is_default, "\nResult"]
    numbers = ["Fullest\nnow", "\nafter", "\nbalanced", "Ratio\nnow", "\nafter"]
    numbers += ["Available\nnow", "\nafter"]
    table = [cells(row, loss, after) for row in pools for loss, _, after in row.losses]
    if _width([*left, *numbers], table) > output.width():
        # What is available follows from the ratio.
        numbers, table = numbers[:-2], [line[:-2] for line in table]
    output.print_table([*left, *numbers], table, range(len(left), len(left) + len(numbers)))


def _width(headers: Sequence[str], table: Sequence[Sequence[str]]) -> int:
    columns = zip(headers, *table, strict=True)
    return sum(2 + max(map(len, "\n".join(column).splitlines())) for column in columns) - 2


def _problems(pools: Sequence[WhatIfRow]) -> Iterator[str]:
    names_by_problem = defaultdict(list)
    for row in pools:
        if problems := row.after.problems:
            names_by_problem[row.worst_loss, "; ".join(problems)].append(row.name)
    for (loss, problem), alike in names_by_problem.items():
        when = f"Without {loss}" if loss else "After the change"
        yield f"{when}, for {some_of(alike)}: {problem}."
