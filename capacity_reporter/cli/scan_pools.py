"""`scan`'s tables of pools, one for each set of disks that they share."""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter.cli import output
from capacity_reporter.text import count_text, percent_text, size_text, some_of, times_text
from capacity_reporter.usage.pools import PoolRow, placement_line
from capacity_reporter.usage.shared_disks import SharedDisks

_LEGEND = {
    "Provisioned": "The total size of the images whose data goes to the pool.",
    "Written": "The data in the pool today, with snapshots, before replication.",
    "Quota used": "What Ceph counts against the quota, which can be far more than is written.",
    "Writable": "What can still be written before an OSD or the quota is nearly full. Pools on the "
    "same disks share it. A pool has a figure of its own where its quota, copies or placement "
    "make it differ.",
    "Own ratio": "Provisioned / the usable part of the pool's quota, or of its disks. At 1.00x it "
    "would be just full if every image were written to its end.",
    "OSD ratio": "The same for all pools together, on the OSD that they would fill first.",
}
_SHARED = "Pools on the same disks share this figure, so do not add it up."
# Two pools' placement groups are never spread quite alike.
_SAME_WRITABLE = 0.05
_BAR = ""
_BAR_WIDTH = 12
# A narrow terminal loses these, in this order, before a name is folded to less than this.
_DISPENSABLE, _NAME_WIDTH = (_BAR, "RBD images", "Written"), 12


def print_pools(
    pools: Sequence[PoolRow],
    arguments: argparse.Namespace,
    disks: Sequence[SharedDisks],
    problems: Sequence[str],
) -> None:
    size = arguments.size
    if arguments.format != "table":
        rows, columns = output.as_dicts(pools), output.columns_of(PoolRow)
        if size:
            columns.insert(columns.index("available_bytes") + 1, "available_volume_count")
            fits = ({"available_volume_count": _fit(pool, size)} for pool in pools)
            rows = output.as_dicts(
                [row | fit for row, fit in zip(rows, fits, strict=True)], columns
            )
        output.print_data(arguments.format, {"pools": rows}, rows, columns, problems)
        return
    full_bar = max([1, *(pool.own_ratio or 0 for pool in pools)])
    explained = {"Writable", "OSD ratio"} if disks else set()
    for number, (shared, members) in enumerate(_by_disks(pools, disks)):
        if number:
            print()
        if shared:
            _print_heading(shared, names_cluster=disks[0].fsid != disks[-1].fsid)
        table = _fitted(_columns(members, shared, arguments, full_bar))
        numbers = [position for position, header in enumerate(table) if position and header]
        output.print_table(list(table), zip(*table.values(), strict=True), right=numbers)
        explained.update(table)
    notes = [*_excess_notes(pools), *_snapshot_notes(pools)]
    output.print_notes(filter(None, [*notes, placement_line(pools)]))
    left = f"What can still be provisioned before a ratio is {times_text(arguments.ratio or 1)}."
    legend = _LEGEND | {
        "Available": f"{left} {_SHARED}",
        "Fit": f"How many more volumes of {size_text(size)} fit into what is available.",
    }
    output.print_legend({column: text for column, text in legend.items() if column in explained})


def _fit(pool: PoolRow, size_bytes: int) -> int | None:
    return pool.available_bytes and pool.available_bytes // size_bytes


def _by_disks(
    pools: Sequence[PoolRow], disks: Sequence[SharedDisks]
) -> Sequence[tuple[SharedDisks | None, Sequence[PoolRow]]]:
    """The fullest disks first."""
    rows = {(pool.fsid, pool.name): pool for pool in pools}
    found = [
        (shared, members)
        for shared in sorted(disks, key=lambda shared: -(shared.fullest_osd_use or 0))
        if (members := [rows[key] for name in shared.pools if (key := (shared.fsid, name)) in rows])
    ]
    return found or [(None, pools)]


def _print_heading(disks: SharedDisks, names_cluster: bool) -> None:
    where = f" in cluster {disks.fsid}" * names_cluster
    if disks.fullest_osd is None:
        output.print_line(f"Pools with no OSD{where}")
        return
    count = f"{disks.osd_count:,} OSD{'s' * (disks.osd_count != 1)}"
    others = f", also used by {some_of(disks.others)}" if disks.others else ""
    ratio = "-" if disks.storage_ratio is None else times_text(disks.storage_ratio)
    output.print_line(f"Disks {disks.name}{where}: {count}{others}")
    output.print_line(
        f"Fullest OSD {percent_text(disks.fullest_osd_use)} (osd.{disks.fullest_osd})   "
        f"Writable {size_text(disks.writable_bytes)}   "
        f"OSD ratio {ratio} (osd.{disks.limiting_osd})"
    )


def _columns(
    pools: Sequence[PoolRow],
    disks: SharedDisks | None,
    arguments: argparse.Namespace,
    full_bar: float,
) -> dict[str, list[Any]]:
    """By header. A column that would say nothing of these pools is left out."""

    columns = {
        "Pool": [_marked_name(pool) for pool in pools],
        "RBD images": [count_text(pool.image_count) for pool in pools],
        "Provisioned": [size_text(pool.committed_bytes) for pool in pools],
        "Written": [size_text(pool.stored_bytes) for pool in pools],
    }
    if any(pool.quota_bytes for pool in pools):
        columns["Quota used"] = [
            output.quota_use_text(pool.quota_used_bytes, pool.quota_bytes) for pool in pools
        ]
    if any(own := [_own_writable(pool, disks) for pool in pools]):
        columns["Writable"] = [text or "shared" for text in own]
    columns["Own ratio"] = [times_text(pool.own_ratio) for pool in pools]
    columns[_BAR] = [_bar(pool, full_bar) for pool in pools]
    # Only on request: every thin cloud is past a ratio of 1, where nothing is available.
    if arguments.ratio or arguments.size:
        columns["Available"] = [size_text(pool.available_bytes) for pool in pools]
    if arguments.size:
        columns["Fit"] = [count_text(_fit(pool, arguments.size)) for pool in pools]
    return columns


def _marked_name(pool: PoolRow) -> str:
    marks = "!" * bool(pool.over_allowed_ratio) + "*" * (not pool.complete)
    state = "(full)" if pool.full else "(nearfull)" * pool.nearly_full
    return " ".join(filter(None, (pool.name, marks, state)))


def _own_writable(pool: PoolRow, disks: SharedDisks | None) -> str | None:
    own = pool.writable_bytes
    if disks and abs(own - disks.writable_bytes) <= _SAME_WRITABLE * disks.writable_bytes:
        return None
    return size_text(own)


def _bar(pool: PoolRow, full_bar: float) -> Any:
    from rich.progress_bar import ProgressBar

    colour = "red" if pool.over_allowed_ratio else "blue"
    ratio = pool.own_ratio or 0
    return ProgressBar(full_bar, ratio, _BAR_WIDTH, complete_style=colour, finished_style=colour)


def _fitted(columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    widths = {
        header: max(map(len, [header, *cells])) if header else _BAR_WIDTH
        for header, cells in columns.items()
    }
    for header in _DISPENSABLE:
        if sum(widths.values()) + 2 * (len(widths) - 1) > output.width():
            del widths[header]
        # Only the bars are worth less than a name on one line.
        widths["Pool"] = min(widths["Pool"], _NAME_WIDTH)
    return {header: columns[header] for header in widths}


def _snapshot_notes(pools: Sequence[PoolRow]) -> Iterator[str]:
    if holding := [pool for pool in pools if pool.snapshot_bytes]:
        total = size_text(sum(pool.snapshot_bytes for pool in holding))
        yield f"Snapshots hold about {total} in {some_of([pool.name for pool in holding])}."


def _excess_notes(pools: Sequence[PoolRow]) -> Iterator[str]:
    over = [pool for pool in pools if pool.over_allowed_ratio]
    for allowed in sorted({pool.allowed_ratio or 0 for pool in over}):
        names = some_of([pool.name for pool in over if pool.allowed_ratio == allowed])
        yield f"! The own or OSD ratio is above max_over_subscription_ratio ({allowed:g}): {names}."
    if over:
        yield "  Only VirtualUsageFilter enforces it on these ratios, and only if it is enabled."
        yield "  Cinder's CapacityFilter judges each pool by its own total, and may accept more."
