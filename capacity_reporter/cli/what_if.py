"""`capacity-reporter what-if`."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from capacity_reporter.cli import ceph_client, output, source
from capacity_reporter.cli.output import Row, percent_text, size_text, times_text
from capacity_reporter.cli.studies import studier
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.text import some_of
from capacity_reporter.views.losses import names, rows, words
from capacity_reporter.views.losses.by_rules import Changes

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


def run(arguments: argparse.Namespace) -> int:
    grow, quota, write = (_once_each(arguments, flag) for flag in ("grow", "quota", "write"))
    survey = source.survey_for(arguments, rows.PARTS, named_pools=[*grow, *quota, *write])
    if not survey.reports:
        return ceph_client.failure_status(survey.snapshot)
    added = names.additions(survey, arguments.add_host, arguments.add_osd)
    asked = Changes(tuple(arguments.without), added, grow, quota, write)
    with studier() as studies_of:
        answer = rows.answer(studies_of(survey), asked)
    problems = problems_of(survey, rows.PARTS)
    if arguments.format == "table":
        output.print_problems(problems)
        _print_verdicts(list(words.verdicts(answer.rows, survey.topologies, asked)))
        _print_table(answer.rows, asked)
        output.print_notes([*_problems(answer.rows), *answer.notes])
        output.print_legend(_LEGEND)
    else:
        flat = [rows.flattened(row) for row in answer.rows]
        document = {"pools": answer.rows, "notes": answer.notes}
        columns = list(flat[0] if flat else ["name"])
        output.print_data(arguments.format, document, flat, columns, problems)
    is_whole = not survey.faults and all(row["complete"] for row in answer.rows)
    return 0 if is_whole else ceph_client.failure_status(survey.snapshot)


def _once_each(arguments: argparse.Namespace, flag: str) -> dict[str, int]:
    pairs = getattr(arguments, flag, ())
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise ConfigurationError(f"--{flag} names pool {name} twice; give it once")
    return dict(pairs)


def _print_verdicts(verdicts: Sequence[words.Verdict], most: int = 12) -> None:
    for verdict in verdicts[:most]:
        output.print_line(verdict.text)
    if verdicts[most:]:
        output.print_line(f"And {len(verdicts) - most:,} more, none of them worse: see the table.")
    if verdicts:
        print()


def _print_table(pools: Sequence[Row], asked: Changes) -> None:
    is_default = asked == Changes()

    def cells(row: Row, loss: str | None, after: Row) -> list[str]:
        before, label = row["before"], words.LABELS[after["outcome"]]
        is_estimate = after["remapped_by"] == "estimate" and after["fullest_osd_use"] is not None
        return [
            row["name"] + ("" if row["complete"] else " *"),
            *[loss or "-"] * is_default,
            "fits" if after["recoverable"] and not (loss or asked.without) else label,
            percent_text(before["fullest_osd_use"]),
            "~" * (is_estimate and bool(loss or asked.without or asked.add_like))
            + percent_text(after["fullest_osd_use"]),
            percent_text(after["fullest_osd_use_if_balanced"]),
            *(times_text(state["virtual_usage_ratio"]) for state in (before, after)),
            *(size_text(state["available_bytes"]) for state in (before, after)),
        ]

    left = ["\nPool", *["\nLoss"] * is_default, "\nResult"]
    numbers = ["Fullest\nnow", "\nafter", "\nbalanced", "Ratio\nnow", "\nafter"]
    numbers += ["Available\nnow", "\nafter"]
    table = [cells(row, loss, after) for row in pools for loss, _, after in words.losses_of(row)]
    if _width([*left, *numbers], table) > output.width():
        # What is available follows from the ratio.
        numbers, table = numbers[:-2], [line[:-2] for line in table]
    output.print_table([*left, *numbers], table, range(len(left), len(left) + len(numbers)))


def _width(headers: Sequence[str], table: Sequence[Sequence[str]]) -> int:
    columns = zip(headers, *table, strict=True)
    return sum(2 + max(map(len, "\n".join(column).splitlines())) for column in columns) - 2


def _problems(pools: Sequence[Row]) -> Iterator[str]:
    names_by_problem = defaultdict(list)
    for row in pools:
        if problems := row["after"]["problems"]:
            names_by_problem[row["worst_loss"], "; ".join(problems)].append(row["name"])
    for (loss, problem), alike in names_by_problem.items():
        when = f"Without {loss}" if loss else "After the change"
        yield f"{when}, for {some_of(alike)}: {problem}."
