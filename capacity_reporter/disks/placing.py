"""Choosing each pool's measured or expected shares, and putting them into a `Layout`."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace

from capacity_reporter.disks.edits import device_classes
from capacity_reporter.disks.expected import expected_shares
from capacity_reporter.disks.groups import Grouping
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.osd_table import Packed, PackedColumn, pack
from capacity_reporter.model.topology import PoolRule, Shares, Take, Topology

# Expected shares are sent as whole numbers, the largest being this.
_EXPECTED_PARTS = 2**24


def placed(layout: Layout, topology: Topology) -> Layout:
    """The layout's pools on these disks. A pool that has no rule here is left as it is."""

    @functools.cache
    def expected(size: int, takes: tuple[Take, ...]) -> Shares:
        return expected_shares(topology, PoolRule(size, takes))

    capacities = {
        id_: max(0.0, osd.size_bytes * topology.full_ratio - osd.reserved_bytes)
        for id_, osd in sorted(topology.osds.items())
    }
    grouping, builder = Grouping(topology, capacities), _TableBuilder(capacities)

    classes = device_classes(topology)

    def place(pool: Pool) -> Pool:
        if (rule := topology.rules.get(pool.id)) is None:
            return pool
        by_rule = expected(rule.size, rule.takes)
        will_split = pool.id in topology.splitting
        measured = None if will_split else _trusted(rule, topology, by_rule.parts.keys())
        builder.add(pool.id, by_rule, measured)
        copies, problems = round(sum(by_rule.parts.values())), []
        if copies < rule.size:
            problems.append(
                f"its CRUSH rule can place only {copies} of its {rule.size} "
                f"{'chunks' if pool.erasure_coded else 'copies'}; add a failure domain, or change "
                "the rule"
            )
        return replace(
            pool,
            takes=grouping.takes(pool.id),
            placement="measured" if measured else "expected",
            problems=tuple(problems),
            device_classes=tuple(sorted({classes[o] for o in by_rule.parts if o in classes})),
        )

    pools = tuple(map(place, layout.pools))
    osd_table = builder.packed(grouping.position_of)
    return replace(layout, pools=pools, groups=grouping.groups, osd_table=osd_table)


def _trusted(rule: PoolRule, topology: Topology, chosen: Collection[int]) -> Shares | None:
    if not rule.measured:
        return None
    # The manager's mapping can lag behind an OSD that was marked out.
    osds = topology.osds
    is_current = all(osd in osds and osds[osd].reweight for osd in rule.measured.parts)
    # An OSD that is down is in no `up` set, yet while it is in, its data will come back to it.
    lacks_one = any(not osds[osd].is_up and osd not in rule.measured.parts for osd in chosen)
    return rule.measured if is_current and not lacks_one else None


class _TableBuilder:
    def __init__(self, capacities: Mapping[int, float]) -> None:
        self._capacities = capacities
        self._reaches: dict[tuple[int, ...], int] = {}
        # By the identity of their shares, which pools with the same rule and no mapping share.
        self._columns: dict[int, PackedColumn] = {}

    def add(self, pool_id: int, expected: Shares, measured: Shares | None) -> None:
        shares = measured or expected
        if id(shares) not in self._columns and shares.parts:
            osds = tuple(sorted(expected.parts.keys() | shares.parts.keys()))
            scale = 1 if measured else _EXPECTED_PARTS / max(shares.parts.values())
            parts = [round(shares.parts.get(osd, 0) * scale) for osd in osds]
            reach = self._reaches.setdefault(osds, len(self._reaches))
            self._columns[id(shares)] = PackedColumn([], reach, parts, shares.whole * scale)
        if column := self._columns.get(id(shares)):
            column.pool_ids.append(pool_id)

    def packed(self, group_of: Mapping[int, int]) -> bytes:
        osds = list(self._capacities)
        row_of = {osd: row for row, osd in enumerate(osds)}
        return pack(
            Packed(
                osds,
                list(self._capacities.values()),
                [group_of.get(osd) for osd in osds],
                [[row_of[osd] for osd in reach] for reach in self._reaches],
                list(self._columns.values()),
            )
        )
