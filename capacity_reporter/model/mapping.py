"""Where each placement group is, and all that CRUSH needs to say where it would go next.

The buckets are not here, but in the cluster's `Topology`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

import msgspec

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model.fields import Natural

# How an erasure-coded group marks a chunk that has no OSD.
HOLE = 2**31 - 1
# The key of the weight set that serves every pool without one of its own.
COMPAT = -1

Osds = tuple[Natural, ...]
# These go into crushtool's input, and may come from a file.
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9_]+\Z")]
_Count = Annotated[int, msgspec.Meta(ge=1, le=2**24)]
# By bucket, and then for each position in a group: each item's weight, where 1 is 65,536.
WeightSet = Mapping[int, tuple[Mapping[int, float], ...]]


@dataclass(frozen=True)
class RuleStep:
    # As `osd crush dump` names it, such as `chooseleaf_firstn`.
    op: _Word
    # The item of a `take`, the number of a `choose`, or the value of a `set_`.
    number: int = 0
    type: str = ""


@dataclass(frozen=True)
class Crush:
    # The lowest first, which is that of the OSDs.
    types: tuple[str, ...]
    tunables: Mapping[_Word, int]
    # By id.
    rules: Mapping[int, tuple[RuleStep, ...]]
    # By bucket, for those that are not straw2.
    algorithms: Mapping[int, _Word] = field(default_factory=dict)
    # By pool id, or `COMPAT`.
    weight_sets: Mapping[int, WeightSet] = field(default_factory=dict)

    def is_msr(self, rule: int) -> bool:
        """Ceph 19 runs such a rule by another algorithm, which we do not ask of `crushtool`."""
        return any("msr" in step.op for step in self.rules[rule])


@dataclass(frozen=True)
class PoolMapping:
    """Groups are given by their numbers."""

    rule: int
    size: _Count
    min_size: Natural
    # The fewest copies or chunks from which the data can be read: 1, or k.
    needed: _Count
    pgp_num: _Count
    # Where each group belongs. Empty for one that the manager has not heard of.
    up: tuple[Osds, ...]
    # Where a group's data is, if that is elsewhere.
    acting: Mapping[int, Osds] = field(default_factory=dict)
    # Those in which an OSD that serves the group may lack some of its objects.
    recovering: frozenset[int] = frozenset()
    # `pg_upmap`, and the `from` and `to` of `pg_upmap_items`.
    upmaps: Mapping[int, Osds] = field(default_factory=dict)
    upmap_items: Mapping[int, tuple[tuple[int, int], ...]] = field(default_factory=dict)
    # False for LRC and SHEC, where it matters which chunks are left.
    any_chunks_do: bool = True
    # In stretch mode Ceph lowers `min_size` by itself.
    is_stretched: bool = False
    # The flag `hashpspool`, which only very old pools lack.
    hashes_pool_id: bool = True
    # A group of a stretched pool serves only from OSDs in so many of these sets. An older capture
    # has none.
    sites: tuple[frozenset[int], ...] = ()
    sites_needed: Natural = 0


@dataclass(frozen=True)
class ClusterMapping:
    crush: Crush
    # The reweight of every OSD that exists. It is 0 for one that is out.
    reweights: Mapping[int, float]
    down: frozenset[int]
    # By id.
    pools: Mapping[int, PoolMapping]
    has_noout: bool = False


class CrushQuery(NamedTuple):
    """Where CRUSH puts some groups of one pool."""

    # See `disks.crush_text`.
    crush_text: str
    # By OSD, those that are not 1.
    reweights: Mapping[int, float]
    size: int
    # What each input is hashed with, if anything.
    pool_id: int | None
    inputs: range


class CrushtoolError(CapacityReporterError):
    """Its answer cannot be had, or cannot be trusted."""


# For each question, the OSDs of each input. It raises `CrushtoolError`.
Crushtool = Callable[[Sequence[CrushQuery]], Sequence[Sequence[Osds]]]
