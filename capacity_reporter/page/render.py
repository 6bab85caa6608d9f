"""From numbers to the page. Every value is escaped, so a name stays text."""

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from capacity_reporter import text
from capacity_reporter.page.chart import chart_of
from capacity_reporter.page.disks import disk_amounts
from capacity_reporter.usage.pools import PoolRow, placement_line
from capacity_reporter.usage.ratios import INFINITY
from capacity_reporter.usage.shared_disks import warnings
from capacity_reporter.views.audit import words as audit_words
from capacity_reporter.views.forecast import words
from capacity_reporter.views.holdings.groups import NO_PROJECT, written_text
from capacity_reporter.views.losses.rows import After, PoolState, WhatIfRow
from capacity_reporter.views.losses.words import LABELS
from capacity_reporter.views.overview import Overview
from capacity_reporter.views.rebalance.plan import Plan

_MARKED = re.compile(r"`([^`]*)`|(\b\d{1,4}\.\d [KMGTP]iB\b|\b\d{4}-\d\d-\d\d\b)")


class _SharedLoss(NamedTuple):
    name: str
    type: str | None
    before: PoolState
    after: After
    pools: list[str]


def render(overview: Overview) -> str:
    reports = overview.survey.reports
    amounts = [each for report in reports.values() for each in disk_amounts(report)]
    return (
        _environment()
        .get_template("report.html")
        .render(
            made_at=overview.survey.taken_at.astimezone(),
            fsids=list(reports),
            pools=sorted(overview.pools, key=_worst_first),
            disk_sets=sorted(amounts, key=lambda each: -_or_infinite(each.shared.storage_ratio)),
            verdict=overview.verdict,
            assessment=overview.assessment,
            losses=_losses(overview.assessment.what_if.pools),
            placement=placement_line(overview.pools),
            problems=overview.problems,
            warnings=[line for report in reports.values() for line in warnings(report.layout)],
            cinder=overview.cinder,
            growth=overview.growth,
        )
    )


def _losses(rows: Sequence[WhatIfRow]) -> list[_SharedLoss]:
    """One for all pools that fare alike in a loss, the worst first."""
    alike: dict[object, _SharedLoss] = {}
    for row in rows:
        for name, kind, after in row.losses:
            if name:
                key = row.fsid, name, after.outcome, after.fullest_osd_use
                first = _SharedLoss(name, kind, row.before, after, [])
                alike.setdefault(key, first).pools.append(row.name)
    return sorted(alike.values(), key=lambda each: list(LABELS).index(each.after.outcome))


def _prose(sentence: str) -> Markup:
    """What is between backticks is a command, and no size or date is cut in two."""
    pieces = _MARKED.split(text.printable(sentence))
    forms = itertools.cycle(("{}", "<code>{}</code>", '<span class="whole">{}</span>'))
    return Markup().join(
        Markup(form).format(piece) for form, piece in zip(forms, pieces, strict=False) if piece
    )


def _or_infinite(ratio: float | None) -> float:
    return INFINITY if ratio is None else ratio


def _worst_first(pool: PoolRow) -> tuple[bool, bool, bool, float, int]:
    is_counted = pool.committed_bytes is not None
    ratio = _or_infinite(pool.virtual_usage_ratio)
    troubles = not pool.nearly_full, not pool.over_allowed_ratio
    return *troubles, not is_counted, -ratio, -(pool.committed_bytes or 0)


def _changed_ratios(plan: Plan) -> list[tuple[str, tuple[float | None, float | None]]]:
    """Each pool's ratio before and after, if they differ. The highest today comes first."""
    ratios = [
        (pool.name, (pool.before.virtual_usage_ratio, pool.after.virtual_usage_ratio))
        for pool in plan.pools
        if pool.before and pool.after and pool.before != pool.after
    ]
    return sorted(ratios, key=lambda each: -_or_infinite(each[1][0]))


def _as_text(value: Any) -> Any:
    """Control characters are spelled out. A macro's own markup is a subclass of `str`."""
    return text.printable(value) if type(value) is str else value


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": text.size_text,
        "times": text.times_text,
        "percent": text.percent_text,
        "number": text.count_text,
        "age": text.age_text,
        "some_of": lambda names: text.some_of(list(names)),
        "prose": _prose,
        "sentence": text.sentence,
        "on_one_line": text.on_one_line,
        "changed_ratios": _changed_ratios,
        "written": written_text,
    }
    environment.globals |= {"audit_words": audit_words, "no_project": NO_PROJECT}
    environment.globals |= {"words": words, "chart_of": chart_of, "results": LABELS}
    return environment
