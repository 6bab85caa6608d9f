"""A cluster's OSDs, its CRUSH tree, and how each pool is placed on them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

OSD_TYPE = "osd"


@dataclass(frozen=True)
class Osd:
    size_bytes: int
    # 0 for an OSD that is out.
    reweight: float = 1.0
    # Its DB device and metadata, which Ceph counts in its size.
    reserved_bytes: int = 0
    is_up: bool = True


@dataclass(frozen=True)
class Bucket:
    name: str
    type: str
    # The CRUSH weight of each child. Buckets have negative ids, and OSDs their own numbers.
    items: Mapping[int, float]


class Step(NamedTuple):
    """Choose this many different buckets, or OSDs, of one type."""

    number: int
    type: str


class Take(NamedTuple):
    """One `take ... emit` part of a CRUSH rule."""

    item: int
    # Or chunks, in an erasure-coded pool.
    copies: int
    steps: tuple[Step, ...]


class Shares(NamedTuple):
    """A pool's share of an OSD is its parts over the whole."""

    parts: Mapping[int, float]
    whole: float


@dataclass(frozen=True)
class AutoscalerHints:
    """The options of a pool that Ceph's autoscaler reads, even where it is off for that pool."""

    pg_num_min: int = 32
    # 0 for none, as for both targets.
    pg_num_max: int = 0
    bias: float = 1.0
    target_ratio: float = 0.0
    target_bytes: int = 0
    is_bulk: bool = False


@dataclass(frozen=True)
class PoolRule:
    size: int
    takes: tuple[Take, ...]
    measured: Shares | None = None
    # The number of placement groups, if the autoscaler may raise it.
    autoscaled_pg_num: int | None = None
    hints: AutoscalerHints = AutoscalerHints()


@dataclass(frozen=True)
class Topology:
    # Only those whose size is known.
    osds: Mapping[int, Osd]
    buckets: Mapping[int, Bucket]
    # By pool id.
    rules: Mapping[int, PoolRule]
    full_ratio: float
    backfillfull_ratio: float = 0.9
    # Ceph's mon_target_pg_per_osd.
    target_pgs_per_osd: int = 100
    # The ids of the pools that would be split before they fill. See `usage.autoscaler`.
    splitting: frozenset[int] = frozenset()

    def name_of(self, item: int) -> str:
        return self.buckets[item].name if item < 0 else f"osd.{item}"

    def below(self, item: int, kind: str, weight: float = 1.0) -> Iterator[tuple[int, float]]:
        """Each item of one type at or under this one, with its CRUSH weight, if that is not 0."""
        if kind == (self.buckets[item].type if item < 0 else OSD_TYPE):
            yield item, weight
        elif item < 0:
            for child, child_weight in self.buckets[item].items.items():
                if child_weight:
                    yield from self.below(child, kind, child_weight)

    def osd_weights(self, item: int, weight: float = 1.0) -> dict[int, float]:
        """CRUSH weight x reweight, for each OSD under an item that can get data."""
        weights: dict[int, float] = {}
        for osd, crush_weight in self.below(item, OSD_TYPE, weight):
            if osd in self.osds and (reweight := self.osds[osd].reweight):
                weights[osd] = weights.get(osd, 0) + crush_weight * reweight
        return weights
