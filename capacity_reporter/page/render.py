"""From numbers to the page. Every value is escaped, so a name stays text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import jinja2

from capacity_reporter.page.disks import disk_sets
from capacity_reporter.page.losses import shared_losses
from capacity_reporter.planning import _fullness, audit_rows, holders
from capacity_reporter.planning.rebalance.plan import Plan
from capacity_reporter.summary import placement_line, pool_summaries, problem_lines
from capacity_reporter.text import human_bytes, printable, some_of
from capacity_reporter.usage import INFINITY
from capacity_reporter.watch.snapshot import Snapshot

Row = Mapping[str, Any]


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
) -> str:
    """`problems` are those that the snapshot does not hold."""
    reports, faults = snapshot.reports.values(), (line for _, line in snapshot.fault_lines())
    losses = [
        loss
        for fsid, report in snapshot.reports.items()
        for loss in shared_losses(report, snapshot.topologies[fsid])
    ]
    pools = [pool for report in reports for pool in pool_summaries(report)]
    sets = [each for report in reports for each in disk_sets(report)]
    shared = [each for report in reports for each in _fullness.shared_disks(report)]
    return (
        _environment()
        .get_template("report.html")
        .render(
            made_at=made_at,
            fsids=[report.layout.fsid for report in reports],
            pools=sorted(pools, key=_worst_first),
            disk_sets=sorted(sets, key=lambda each: -_or_infinite(each.storage_ratio)),
            losses=sorted(losses, key=lambda each: (each.recoverable, -(each.ratio_after or 0))),
            placement=placement_line(pools),
            problems=[*problems, *faults, *problem_lines(pools)],
            warnings=[line for report in reports for line in _fullness.warnings(report.layout)],
            # By the cluster and the name of any pool on them.
            fullness={(each.fsid, name): each for each in shared for name in each.pools},
            cinder=cinder,
        )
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
        "age": audit_rows.age_text,
        "changed_ratios": _changed_ratios,
        "written": holders.written_text,
    }
    environment.globals |= {"audit_rows": audit_rows, "no_project": holders.NO_PROJECT}
    return environment
