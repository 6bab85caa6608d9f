"""`scan`'s table of pools."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter.cli import output
from capacity_reporter.cli.output import Row, size_text, times_text
from capacity_reporter.summary import problem_lines
from capacity_reporter.text import some_of

_BAR_WIDTH = 8
_LEGEND = {
    "Provisioned": "The total size of the images whose data goes to the pool.",
    "Written": "The data in the pool today, before replication.",
    "Ratio": "Provisioned / capacity. At 1.00x the pool would be just full if every image were "
    "written to its end. The bars compare the pools.",
    "Limit": "What would be full first: the pool's quota, or this OSD.",
}


def print_pools(pools: Sequence[Row], arguments: argparse.Namespace) -> None:
    if arguments.format != "table":
        columns = list(pools[0]) if pools else ["name"]
        output.print_data(arguments.format, {"pools": pools}, pools, columns)
        return
    full_bar = max([1, *(pool["virtual_usage_ratio"] or 0 for pool in pools)])
    headers = ("Pool", "Images", "Provisioned", "Written", "Ratio", "", "Limit")
    rows = (_cells(pool, full_bar) for pool in pools)
    output.print_table(headers, rows, right=(1, 2, 3, 4, 6))
    output.print_notes([*_excess_notes(pools), *problem_notes(pools), *_sharing_notes(pools)])
    output.print_legend(_LEGEND)


def _cells(pool: Row, full_bar: float) -> list[Any]:
    from rich.progress_bar import ProgressBar

    ratio, osd = pool["virtual_usage_ratio"], pool["limiting_osd"]
    limit = {"quota": "quota", "osd": "no OSD" if osd is None else f"osd.{osd}", None: "-"}
    colour = "red" if pool["over_allowed_ratio"] else "blue"
    marks = "!" * bool(pool["over_allowed_ratio"]) + "*" * (not pool["complete"])
    return [
        f"{pool['name']} {marks}" if marks else pool["name"],
        "-" if pool["image_count"] is None else f"{pool['image_count']:,}",
        size_text(pool["committed_bytes"]),
        size_text(pool["stored_bytes"]),
        times_text(ratio),
        ProgressBar(full_bar, ratio or 0, _BAR_WIDTH, complete_style=colour, finished_style=colour),
        limit[pool["limited_by"]],
    ]


def _excess_notes(pools: Sequence[Row]) -> Iterator[str]:
    for allowed in sorted({pool["allowed_ratio"] for pool in pools if pool["over_allowed_ratio"]}):
        names = [
            p["name"] for p in pools if p["over_allowed_ratio"] and p["allowed_ratio"] == allowed
        ]
        yield (
            f"! Too much is provisioned in {some_of(names)}: "
            f"max_over_subscription_ratio allows {allowed:g}x."
        )


def problem_notes(pools: Sequence[Row]) -> Iterator[str]:
    return (f"* Incomplete: {line}." for line in problem_lines(pools))


def _sharing_notes(pools: Sequence[Row]) -> Iterator[str]:
    circles: dict[tuple[str, frozenset[str]], list[Row]] = {}
    for pool in pools:
        if pool["shares_disks_with"]:
            circle = frozenset([pool["name"], *pool["shares_disks_with"]])
            circles.setdefault((pool["fsid"], circle), []).append(pool)
    for (_, circle), members in circles.items():
        names = [pool["name"] for pool in members]
        others = sorted(circle.difference(names))
        note = f"{some_of(names)} {'shares' if len(names) == 1 else 'share'} disks"
        note += f" with {some_of(others)}." if others else "."
        if ratios := [p["storage_ratio"] for p in members if p["storage_ratio"] is not None]:
            note += f" The ratio of those disks is {times_text(max(ratios))}."
        yield note
