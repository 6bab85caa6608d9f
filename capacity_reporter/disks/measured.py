"""Where a pool's data really goes, from the `up` sets of its placement groups."""

from collections import Counter
from collections.abc import Mapping, Sequence

from capacity_reporter.model.topology import Shares

# How an erasure-coded `up` set marks a chunk that has no OSD.
_HOLE = 2**31 - 1


def measured_shares(up_sets: Mapping[int, Sequence[int]], pg_num: int, size: int) -> Shares | None:
    """`up_sets` is by placement group number. None unless it has a place for every one."""
    if not pg_num or len(up_sets) != pg_num:
        return None
    slots = 1 << (pg_num - 1).bit_length()
    parts: Counter[int] = Counter()
    for number in range(pg_num):
        osds = [osd for osd in up_sets.get(number, ()) if osd != _HOLE]
        if not osds or len(osds) > size:
            return None
        # Objects hash to a power of two of slots. A slot with no group of its own falls to the
        # group half way down, which then holds twice as much.
        is_double = pg_num - slots // 2 <= number < slots // 2
        for osd in osds:
            parts[osd] += 1 + is_double
    return Shares(parts, slots * size)
