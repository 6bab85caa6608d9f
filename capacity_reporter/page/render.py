"""From numbers to the page. Every value is escaped, so a name stays text."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import jinja2
from markupsafe import Markup

from capacity_reporter.model.census import Snapshot
from capacity_reporter.page.chart import chart_of
from capacity_reporter.page.disks import disk_sets
from capacity_reporter.survey.value import Configuration, Survey
from capacity_reporter.text import human_bytes, printable, some_of
from capacity_reporter.usage import shared_disks
from capacity_reporter.usage.pools import placement_line, pool_summaries
from capacity_reporter.usage.ratios import INFINITY
from capacity_reporter.views.audit import words as audit_rows
from capacity_reporter.views.forecast import words
from capacity_reporter.views.forecast.cluster import Options
from capacity_reporter.views.forecast.history import readings_of
from capacity_reporter.views.holdings import holders
from capacity_reporter.views.losses import words as loss_words
from capacity_reporter.views.losses.rows import Studies
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.verdict import Verdict, verdict_of

Row = Mapping[str, Any]
_MARKED = re.compile(r"`([^`]*)`|(\b\d{1,4}\.\d [KMGTP]iB\b|\b\d{4}-\d\d-\d\d\b)")


@dataclass(frozen=True)
class CinderFacts:
    """What the page can say only with a login."""

    projects: Sequence[Row]
    audit: Row
    plan: Plan


def render(
    snapshot: Snapshot,
    made_at: datetime,
    problems: Sequence[str] = (),
    cinder: CinderFacts | None = None,
    verdict: Verdict | None = None,
) -> str:
    """With no `verdict`, it gives one from the snapshot alone, in which much is unknown."""
    if not verdict:
        survey = Survey(
            made_at,
            Configuration(),
            snapshot.reports,
            snapshot.topologies,
            snapshot.walks,
            snapshot.faults,
        )
        verdict = verdict_of(Studies(survey, None), readings_of(survey), Options())
    reports = snapshot.reports.values()
    pools = [pool for report in reports for pool in pool_summaries(report)]
    sets = [each for report in reports for each in disk_sets(report)]
    shared = [each for report in reports for each in shared_disks.shared_disks(report)]
    return (
        _environment()
        .get_template("report.html")
        .render(
            made_at=made_at,
            fsids=[report.layout.fsid for report in reports],
            pools=sorted(pools, key=_worst_first),
            disk_sets=sorted(sets, key=lambda each: -_or_infinite(each.storage_ratio)),
            verdict=verdict,
            losses=_losses(verdict.losses),
            placement=placement_line(pools),
            problems=problems,
            warnings=[line for report in reports for line in shared_disks.warnings(report.layout)],
            # By the cluster and the name of any pool on them.
            fullness={(each.fsid, name): each for each in shared for name in each.pools},
            cinder=cinder,
        )
    )


def _losses(rows: Sequence[Row]) -> list[Row]:
    """One for all pools that fare alike in a loss, the worst first."""
    alike: dict[object, dict[str, Any]] = {}
    for row in rows:
        for name, kind, after in loss_words.losses_of(row):
            if name:
                key = row["fsid"], name, after["outcome"], after["fullest_osd_use"]
                first = {"name": name, "type": kind, "before": row["before"], "after": after}
                alike.setdefault(key, first | {"pools": []})["pools"].append(row["name"])
    order = list(loss_words.LABELS)
    return sorted(alike.values(), key=lambda each: order.index(each["after"]["outcome"]))


def _prose(text: str) -> Markup:
    """What is between backticks is a command, and no size or date is cut in two."""
    pieces = _MARKED.split(printable(text))
    forms = itertools.cycle(("{}", "<code>{}</code>", '<span class="whole">{}</span>'))
    return Markup().join(
        Markup(form).format(piece) for form, piece in zip(forms, pieces, strict=False) if piece
    )


def _or_infinite(ratio: float | None) -> float:
    return INFINITY if ratio is None else ratio


def _worst_first(pool: Row) -> tuple[bool, bool, bool, float, int]:
    is_counted = pool["committed_bytes"] is not None
    ratio = _or_infinite(pool["virtual_usage_ratio"])
    troubles = not pool["nearly_full"], not pool["over_allowed_ratio"]
    return *troubles, not is_counted, -ratio, -(pool["committed_bytes"] or 0)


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
    return printable(value) if type(value) is str else value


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
        "size": lambda size: "-" if size is None else human_bytes(size),
        "times": lambda ratio: "-" if ratio is None else f"{ratio:.2f}x",
        "percent": lambda part: "-" if part is None else f"{part:.0%}",
        "number": lambda number: "-" if number is None else f"{number:,}",
        "some_of": lambda names: some_of(list(names)),
        "prose": _prose,
        "age": audit_rows.age_text,
        "changed_ratios": _changed_ratios,
        "written": holders.written_text,
    }
    environment.globals |= {"audit_rows": audit_rows, "no_project": holders.NO_PROJECT}
    environment.globals |= {"words": words, "chart_of": chart_of, "results": loss_words.LABELS}
    return environment
