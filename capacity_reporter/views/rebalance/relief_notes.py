"""What a plan with `--target-use` says: whether it gets there, and what stands in the way."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from capacity_reporter.text import counted, human_bytes, pools_named, sentence
from capacity_reporter.views.losses.room import DiskRoom, disk_rooms
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Left, Reason
from capacity_reporter.views.rebalance.search import Search

_MOST_REASONS = 4


def on_relief(
    facts: Facts, search: Search, left: Mapping[str, Left], target: float
) -> Iterator[str]:
    above = [
        (disks, search.balance.fullest_osd_use(key))
        for fsid, report in facts.reports.items()
        for disks in disk_rooms(report)
        if search.balance.is_above(key := (fsid, disks.largest.id), target)
    ]
    if not above and not search.moves:
        yield f"No OSD is above {target:.0%}."
    for disks, use in above:
        yield (
            f"{sentence(disks.title)} stay {use:.0%} full, above the target of {target:.0%}. "
            "This data stays on them:"
        )
        yield from _what_stays(facts, search, left, disks)


def _what_stays(
    facts: Facts, search: Search, left: Mapping[str, Left], disks: DiskRoom
) -> Iterator[str]:
    keys = set(disks.keys)
    sizes, counts, in_volumes = Counter[Reason](), Counter[Reason](), 0
    for id_, images in facts.images.items():
        if images and images[0].data_pool_key in keys:
            in_volumes += (size := facts.freed_bytes(images[0]))
            if id_ in left:
                sizes[left[id_].reason] += size
                counts[left[id_].reason] += 1
    for reason, size in sizes.most_common(_MOST_REASONS):
        yield f"  {human_bytes(size)} in {counted(counts[reason], 'volume')}: {reason.value}"
    held = sum(pool.raw_used_bytes / pool.overhead for pool in disks.pools)
    if held > 1.01 * in_volumes:
        yield (
            f"  {human_bytes(held - in_volumes)} in snapshots, and in images that are not volumes. "
            "`capacity-reporter reclaim` says what of that can go."
        )


def on_recovery(pools: Sequence[str]) -> Iterator[str]:
    yield (
        f"After these moves Ceph could not recover {pools_named(pools)} from the worst loss. A "
        "lower --target-use, or --max-bytes, puts less there."
    )
