"""`capacity-reporter what-if`."""

import argparse
import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from capacity_reporter.cli import _source, ceph_client, output
from capacity_reporter.cli.output import Row, size_text, times_text
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning import what_if
from capacity_reporter.planning.what_if import Changes, PoolState
from capacity_reporter.problems import Problems
from capacity_reporter.text import some_of
from capacity_reporter.watch.snapshot import Snapshot

_UNEVEN = 1.05
_LEGEND = {
    "Ratio": "Provisioned / capacity. At 1.00x the pool would be just full if every image were "
    "written to its end.",
    "Available": "What can still be provisioned before the ratio is 1.00x.",
    "Written": "How full the pool's fullest OSD would be with the data that is written today.",
    "Recovers": "Whether every copy of that data would have a place, below Ceph's backfillfull "
    "ratio. A pool with one copy loses data all the same.",
}


def run(arguments: argparse.Namespace) -> int:
    asked = Changes(
        tuple(arguments.without),
        tuple(arguments.add_host),
        _once_each("--grow", arguments.grow),
        _once_each("--quota", arguments.quota),
    )
    snapshot = _source.survey_for(arguments, named_pools=[*asked.grow, *asked.quota]).snapshot
    if not snapshot.reports:
        return ceph_client.failure_status(snapshot)
    changes = _by_cluster(asked, snapshot) if asked != Changes() else {}
    rows = [row for fsid in snapshot.reports for row in _rows(snapshot, fsid, changes.get(fsid))]
    if arguments.format == "table":
        _print_table(rows, shows_worst_loss=not changes)
    else:
        flat = [_flattened(row) for row in rows]
        output.print_data(
            arguments.format, {"pools": rows}, flat, list(flat[0] if flat else ["name"])
        )
    is_whole = not snapshot.faults and all(row["complete"] for row in rows)
    return 0 if is_whole else ceph_client.failure_status(snapshot)


def _once_each(flag: str, pairs: Sequence[tuple[str, int]]) -> dict[str, int]:
    for name, times in Counter(name for name, _ in pairs).items():
        if times > 1:
            raise ConfigurationError(f"{flag} names pool {name} twice; give it once")
    return dict(pairs)


def _by_cluster(asked: Changes, snapshot: Snapshot) -> dict[str, Changes]:
    items = {fsid: what_if.names_in(snapshot.topologies[fsid]) for fsid in snapshot.reports}
    pools = {fsid: report.layout.pools_by_name for fsid, report in snapshot.reports.items()}
    hosts = {
        fsid: [b.name for b in snapshot.topologies[fsid].buckets.values() if b.type == "host"]
        for fsid in snapshot.reports
    }
    item_in = _finder("OSD, host or rack", items, "`ceph osd tree`")
    host_in = _finder("host", hosts, "`ceph osd tree`")
    pool_in = _finder("pool", pools, "`ceph osd pool ls`")
    return {
        fsid: Changes(
            tuple(name for name in asked.without if item_in(name) == fsid),
            tuple(name for name in asked.add_like if host_in(name) == fsid),
            {name: size for name, size in asked.grow.items() if pool_in(name) == fsid},
            {name: size for name, size in asked.quota.items() if pool_in(name) == fsid},
        )
        for fsid in snapshot.reports
    }


def _finder(noun: str, known: Mapping[str, Collection[str]], listing: str) -> Callable[[str], str]:
    """Gives a function from a name to the fsid of the one cluster that has it."""

    def find(name: str) -> str:
        having = [fsid for fsid, names in known.items() if name in names]
        if len(having) > 1:
            raise ConfigurationError(f"several clusters have {name}; choose one with --ceph-conf")
        if not having:
            every = [each for names in known.values() for each in names]
            close = difflib.get_close_matches(name, every) or difflib.get_close_matches(
                f"osd.{name}", every, 1, 1
            )
            example = f", such as {close[0]}" if close else ""
            raise ConfigurationError(f"no {noun} is named {name}; give one from {listing}{example}")
        return having[0]

    return find


def _rows(snapshot: Snapshot, fsid: str, changes: Changes | None) -> Iterator[dict[str, Any]]:
    report, topology = snapshot.reports[fsid], snapshot.topologies[fsid]
    losses = {} if changes else what_if.worst_losses(report, topology)
    after = what_if.states(report, topology, changes)
    even, problems = what_if.evened_out(report, topology), Problems(report.layout, report.counts)
    for pool_id, before in what_if.states(report, topology).items():
        pool, loss = report.layout.pools_by_id[pool_id], losses.get(pool_id)
        # A pool that could not be read is never shown as empty.
        is_counted = pool_id in report.counts
        yield {
            "name": pool.name,
            "before": _state(before, is_counted),
            "after": _state(loss.after if loss else after[pool_id], is_counted),
            "fsid": fsid,
            "worst_loss": loss and loss.domain,
            "worst_loss_type": loss and loss.type,
            "storage_ratio_if_balanced": even[pool_id].storage_ratio if is_counted else None,
            "complete": not problems.of(pool),
            "problems": problems.of(pool),
        }


def _state(state: PoolState, is_counted: bool) -> dict[str, Any]:
    needs_count = ("committed_bytes", "available_bytes", "limiting_osd")
    unknown = [f.name for f in fields(state) if f.name in needs_count or f.name.endswith("_ratio")]
    return (
        asdict(state)
        | {"problems": list(state.problems)}
        | dict.fromkeys([] if is_counted else unknown)
    )


def _flattened(row: Row) -> dict[str, Any]:
    flat = {key: value for key, value in row.items() if key not in ("before", "after")}
    return flat | {f"{when}_{k}": v for when in ("before", "after") for k, v in row[when].items()}


def _print_table(rows: Sequence[Row], shows_worst_loss: bool) -> None:
    def cells(row: Row) -> list[str]:
        before, after = row["before"], row["after"]
        use = after["fullest_osd_use"]
        return [
            row["name"] + ("" if row["complete"] else " *"),
            *[row["worst_loss"] or "-"] * shows_worst_loss,
            *(times_text(state["virtual_usage_ratio"]) for state in (before, after)),
            *(size_text(state["available_bytes"]) for state in (before, after)),
            "-" if use is None else f"{use:.0%}",
            "yes" if after["recoverable"] else "NO",
        ]

    headers = [
        "\nPool",
        *["Worst\nto lose"] * shows_worst_loss,
        *("Ratio\nnow", "Ratio\nafter", "Available\nnow", "Available\nafter"),
        *("Written\nafter", "\nRecovers"),
    ]
    output.print_table(headers, map(cells, rows), right=range(1 + shows_worst_loss, len(headers)))
    output.print_notes(_notes(rows))
    output.print_legend(_LEGEND)


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    def having(text: Callable[[Row], str | None]) -> Iterator[tuple[str, str]]:
        names: dict[str, list[str]] = {}
        for row in rows:
            if found := text(row):
                names.setdefault(found, []).append(row["name"])
        return ((found, some_of(pools)) for found, pools in names.items())

    def placements(row: Row) -> str:
        return f"{row['before']['placement']} now, {row['after']['placement']} after"

    def unevenness(row: Row) -> str | None:
        now, even = row["before"]["storage_ratio"], row["storage_ratio_if_balanced"]
        is_assumed_even = row["after"]["placement"] == "expected"
        return (
            f"{now / even - 1:.0%}"
            if is_assumed_even and even and (now or 0) > even * _UNEVEN
            else None
        )

    yield from (f"Placement of data is {text}: {pools}." for text, pools in having(placements))
    for excess, pools in having(unevenness):
        yield (
            f'"After" assumes that the balancer evens out the data. Today the fullest OSD gets '
            f"{excess} more than that: {pools}."
        )
    for problem, pools in having(lambda row: "; ".join(row["after"]["problems"])):
        yield f"After the change, for {pools}: {problem}."
    problems = list(dict.fromkeys(problem for row in rows for problem in row["problems"]))
    if problems:
        yield f"* incomplete: {some_of(problems)}"
