"""A topology with disks added or taken out."""

import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from capacity_reporter.model.topology import Bucket, Topology


def plain_name(topology: Topology, item: int) -> str:
    """`host~ssd` is CRUSH's own shadow of `host`."""
    return topology.name_of(item).partition("~")[0]


def device_classes(topology: Topology) -> dict[int, str]:
    """By OSD, from CRUSH's shadow buckets."""
    shadows = (bucket for bucket in topology.buckets.values() if "~" in bucket.name)
    return {osd: b.name.partition("~")[2] for b in shadows for osd in b.items if osd >= 0}


def osds_under(topology: Topology, item: int) -> Iterator[int]:
    """Also those that are out or have no weight, since they may still hold data."""
    if item >= 0:
        yield item
    else:
        for child in topology.buckets[item].items:
            yield from osds_under(topology, child)


def marked_out(topology: Topology, osds: Collection[int]) -> Topology:
    out = {osd: replace(topology.osds[osd], reweight=0) for osd in osds if osd in topology.osds}
    return replace(topology, osds={**topology.osds, **out})


def with_copies_of(topology: Topology, names: Iterable[str]) -> Topology:
    """Another bucket or OSD beside each of those, with the same sizes, weights and classes."""
    return functools.reduce(_with_copy_of, names, topology)


def _with_copy_of(topology: Topology, name: str) -> Topology:
    osds, buckets = dict(topology.osds), dict(topology.buckets)
    in_crush = (item for bucket in buckets.values() for item in bucket.items)
    osd_ids: Iterator[int] = itertools.count(max(*osds, *in_crush) + 1)
    bucket_ids = itertools.count(min(buckets) - 1, -1)

    @functools.cache
    def copy(item: int) -> int:
        if item >= 0:
            new = next(osd_ids)
            if item in osds:
                osds[new] = replace(osds[item], reweight=1.0, is_up=True)
            return new
        new, old = next(bucket_ids), topology.buckets[item]
        items = {copy(child): weight for child, weight in old.items.items()}
        buckets[new] = Bucket(f"new{new}-like-{old.name}", old.type, items)
        return new

    @functools.cache
    def grow(item: int) -> float:
        """Adds the copies under a bucket, and gives the weight that it gains."""
        if item >= 0:
            return 0
        old, items = topology.buckets[item], {}
        added = {copy(c): w for c, w in old.items.items() if plain_name(topology, c) == name}
        for child, weight in old.items.items():
            items[child] = weight + grow(child)
        buckets[item] = replace(old, items=items | added)
        return sum(buckets[item].items.values()) - sum(old.items.values())

    for id_ in topology.buckets:
        grow(id_)
    return replace(topology, osds=osds, buckets=buckets)
