"""The most that each finding frees, with nothing counted twice, and how full the disks are then."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.model.object_map import Objects
from capacity_reporter.model.report import Report
from capacity_reporter.survey.written import Written
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.shared_disks import shared_disks
from capacity_reporter.views.reclaim.finding import DisksAfter, Leftover
from capacity_reporter.views.reclaim.judge import Judgement
from capacity_reporter.views.reclaim.suspects import Suspect

# The largest unit in which BlueStore has allocated by default.
_UNIT_BYTES = 2**16


class Gain(NamedTuple):
    """What the findings in one pool free."""

    finding_count: int = 0
    unused_bytes: int = 0
    ask_bytes: int = 0
    # Of what waits in the trash, only that which has no obstacle.
    waiting_bytes: int = 0


def freed(judgements: Iterable[Judgement], written: Written) -> dict[Suspect, int | None]:
    """An image's unused snapshots go first, then its others, and then the image."""
    found: dict[Suspect, int | None] = {}
    snapshots: dict[ImageRecord, dict[int, Judgement]] = defaultdict(dict)
    images = []
    for judgement in judgements:
        if (suspect := judgement.suspect).leftover is Leftover.FULLY_WRITTEN:
            found[suspect] = None
        elif judgement.is_held:
            found[suspect] = 0
        elif suspect.snapshot:
            snapshots[suspect.image][suspect.snapshot.id] = judgement
        else:
            images.append(suspect)
    counted: dict[ImageRecord, int] = defaultdict(int)
    for image, own in snapshots.items():
        use, sure = written.use(image), [id_ for id_, each in own.items() if each.is_unused]
        shares = use.freed_by(own, first=sure) if use else {}
        for id_, (suspect, *_) in own.items():
            found[suspect] = share = shares[id_] + _map_bytes(suspect) if use else None
            counted[image] += share or 0
    for suspect in images:
        data = written.whole(suspect.image)
        # Its header and its id are objects too.
        extra = (len(suspect.snapshots) + 1) * _map_bytes(suspect) + 2 * _UNIT_BYTES
        found[suspect] = None if data is None else data + extra - counted.get(suspect.image, 0)
    return found


def gains(
    judgements: Iterable[Judgement], sizes: Mapping[Suspect, int | None]
) -> dict[PoolKey, Gain]:
    """By the pool that has the data."""
    sums: dict[PoolKey, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for each in judgements:
        own = sums[each.suspect.image.data_pool_key]
        own[0] += 1
        own[1 + ("unused", "ask", "waiting").index(each.confidence)] += sizes[each.suspect] or 0
    return {pool: Gain(*own) for pool, own in sums.items()}


def _map_bytes(suspect: Suspect) -> int:
    """The most that one of the image's object maps takes."""
    found = suspect.description
    size_bytes = max([found.size_bytes, *[snapshot.size_bytes for snapshot in found.snapshots]])
    return _allocated_for_a_map(size_bytes, found.object_bytes)


@functools.lru_cache(maxsize=4096)
def _allocated_for_a_map(size_bytes: int, object_bytes: int) -> int:
    return (Objects.of(size_bytes, object_bytes).map_length // _UNIT_BYTES + 1) * _UNIT_BYTES


def disks_after(report: Report, by_pool: Mapping[PoolKey, Gain]) -> Iterator[DisksAfter]:
    layout, fill = report.layout, Fill(report.layout)
    own = [(pool, by_pool.get((layout.fsid, pool.id), Gain())) for pool in layout.pools]

    def without(size_of: Callable[[Gain], int]) -> Fill:
        # Objects count in full, so the sum can be more than the pool has.
        return fill.after(
            {p.id: -min(size_of(gain), round(p.raw_used_bytes / p.overhead)) for p, gain in own}
        )

    sure, all_ = without(lambda g: g.unused_bytes), without(lambda g: g.unused_bytes + g.ask_bytes)
    with_trash = without(lambda gain: gain.unused_bytes + gain.waiting_bytes)
    for disks in shared_disks(report):
        pool = layout.pools_by_name[disks.pools[0]]
        yield DisksAfter(
            name=disks.name,
            fsid=disks.fsid,
            pools=disks.pools,
            fullest_osd_use=disks.fullest_osd_use,
            after_unused=sure.fullest_osd_use(pool),
            after_all=all_.fullest_osd_use(pool),
            after_unused_and_waiting=with_trash.fullest_osd_use(pool),
        )
