"""What Ceph makes of CRUSH's answer: it applies the upmaps, and drops those that no longer hold."""

import functools
import math
from collections.abc import Callable, Set

from capacity_reporter.disks.edits import osds_under
from capacity_reporter.model.mapping import HOLE, Crush, Osds, PoolMapping
from capacity_reporter.model.topology import Topology


class Upmaps:
    """It follows `OSDMap::_apply_upmap`, `check_pg_upmaps` and `CrushWrapper::verify_upmap`."""

    def __init__(self, crush: Crush, topology: Topology) -> None:
        self._crush, self._topology = crush, topology
        self._parents: Callable[[int, str], dict[int, int]] = functools.cache(self._find_parents)

    def applied(self, pool: PoolMapping, number: int, raw: Osds, out: Set[int]) -> Osds:
        whole, pairs = pool.upmaps.get(number), pool.upmap_items.get(number, ())
        if not (whole or pairs) or (whole and not out.isdisjoint(whole)):
            return raw
        osds = list(whole or raw)
        for source, target in pairs:
            if source in osds and target not in osds and target not in out:
                osds[osds.index(source)] = target
        if not self._keeps_the_rule(pool, osds):
            return raw
        # A pair is dropped unless CRUSH itself chose its source, even if an earlier pair did.
        osds = list(whole or raw)
        for source, target in pairs:
            if source in raw and source in osds and target not in osds and target not in out:
                osds[osds.index(source)] = target
        return tuple(osds)

    def _keeps_the_rule(self, pool: PoolMapping, osds: list[int]) -> bool:
        if HOLE in osds:
            return False
        steps, lowest = self._crush.rules[pool.rule], self._crush.types[0]
        roots = [step.number for step in steps if step.op == "take"]
        root, numbers, rest = 0, list[int](), osds
        for step in steps:
            if step.op == "take":
                root, numbers = step.number, []
            elif step.op.startswith("choose"):
                numbers.append(step.number if step.number > 0 else pool.size + step.number)
                if step.type != lowest:
                    parents = [p for osd in osds if (p := self._parent(roots, step.type, osd))]
                    if step.op.startswith("chooseleaf"):
                        if len(set(parents)) < len(parents):
                            return False
                    elif len(set(parents)) > numbers[-1]:
                        return False
            elif step.op == "emit" and root < 0:
                own, rest = rest[: math.prod(numbers)], rest[math.prod(numbers) :]
                if not self._parents(root, self._topology.buckets[root].type).keys() >= set(own):
                    return False
        return True

    def _parent(self, roots: list[int], kind: str, osd: int) -> int | None:
        return next(
            (p for root in sorted(roots) if (p := self._parents(root, kind).get(osd))), None
        )

    def _find_parents(self, root: int, kind: str) -> dict[int, int]:
        """For each OSD under the root, its bucket of that type."""
        buckets = self._topology.below(root, kind)
        return {osd: bucket for bucket, _ in buckets for osd in osds_under(self._topology, bucket)}
