"""`scan`'s table of pools."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter.cli import output
from capacity_reporter.cli.output import Row, count_text, size_text, times_text
from capacity_reporter.summary import placement_line, problem_lines
from capacity_reporter.text import some_of

_LEGEND = {
    "Provisioned": "The total size of the images whose data goes to the pool.",
    "Written": "The data in the pool today, with snapshots, before replication.",
    "Ratio": "Provisioned / capacity. At 1.00x the pool would be just full if every image were "
    "written to its end. The bars compare the pools.",
    "Limit": "What would be full first: the pool's quota, or this OSD.",
}
_SHARED = "Pools on the same disks share this figure, so do not add it up."


def print_pools(pools: Sequence[Row], arguments: argparse.Namespace) -> None:
    if size := arguments.size:
        pools = [
            {**pool, "available_volume_count": (left := pool["available_bytes"]) and left // size}
            for pool in pools
        ]
    if arguments.format != "table":
        columns = list(pools[0]) if pools else ["name"]
        output.print_data(arguments.format, {"pools": pools}, pools, columns)
        return
    full_bar = max([1, *(pool["virtual_usage_ratio"] or 0 for pool in pools)])
    bar_width = 6 if output.width() < 100 else 12
    headers = ["Pool", "Images", "Provisioned", "Written", "Ratio", "", "Limit", "Available"]
    rows = [_cells(pool, full_bar, bar_width) for pool in pools]
    left = f"What can still be provisioned before the ratio is {times_text(arguments.ratio or 1)}."
    legend = _LEGEND | {"Available": f"{left} {_SHARED}"}
    if size:
        # It takes the place of Images, as 80 columns do not hold both.
        headers = [headers[0], *headers[2:], "Fit"]
        fits = (count_text(pool["available_volume_count"]) for pool in pools)
        rows = [[name, *cells, fit] for (name, _, *cells), fit in zip(rows, fits, strict=True)]
        legend["Fit"] = f"How many more volumes of {size_text(size)} fit into what is available."
    numbers = [position for position, header in enumerate(headers) if position and header]
    output.print_table(headers, rows, right=numbers)
    notes = [*_excess_notes(pools), *problem_notes(pools), *_sharing_notes(pools)]
    output.print_notes(filter(None, [*notes, *_snapshot_notes(pools), placement_line(pools)]))
    output.print_legend(legend)


def _cells(pool: Row, full_bar: float, bar_width: int) -> list[Any]:
    from rich.progress_bar import ProgressBar

    ratio, osd = pool["virtual_usage_ratio"], pool["limiting_osd"]
    limit = {"quota": "quota", "osd": "no OSD" if osd is None else f"osd.{osd}", None: "-"}
    colour = "red" if pool["over_allowed_ratio"] else "blue"
    marks = "!" * bool(pool["over_allowed_ratio"]) + "*" * (not pool["complete"])
    return [
        f"{pool['name']} {marks}" if marks else pool["name"],
        count_text(pool["image_count"]),
        size_text(pool["committed_bytes"]),
        size_text(pool["stored_bytes"]),
        times_text(ratio),
        ProgressBar(full_bar, ratio or 0, bar_width, complete_style=colour, finished_style=colour),
        limit[pool["limited_by"]],
        size_text(pool["available_bytes"]),
    ]


def _snapshot_notes(pools: Sequence[Row]) -> Iterator[str]:
    if holding := [pool for pool in pools if pool["snapshot_bytes"]]:
        total = size_text(sum(pool["snapshot_bytes"] for pool in holding))
        yield f"Snapshots hold about {total} in {some_of([pool['name'] for pool in holding])}."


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
