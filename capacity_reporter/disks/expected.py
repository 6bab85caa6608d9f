"""Where a pool's data is expected to go: by weight, within what its failure domains allow.

This is what the upmap balancer aims for, and what CRUSH comes near with many placement groups.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from capacity_reporter.model.topology import PoolRule, Shares, Step, Topology


class _Domain(NamedTuple):
    """A bucket or an OSD that a step can choose."""

    weight: float
    # The most copies of one placement group that the remaining steps can put in it.
    most_copies: int
    children: Sequence["_Domain"]
    # After the last step: the OSDs, one of which gets the copy.
    osd_weights: dict[int, float]


def expected_shares(topology: Topology, rule: PoolRule) -> Shares:
    """The parts are copies. They add up to less than the whole if the rule cannot place all."""
    copies: dict[int, float] = defaultdict(float)
    for take in rule.takes:
        root = _domain(topology, take.item, 1.0, take.steps)
        if root.weight:
            # A rule may be able to choose more than the pool keeps.
            root = root._replace(most_copies=min(take.copies, root.most_copies))
            _spread(root, root.most_copies, copies)
    return Shares(dict(copies), rule.size)


def _domain(topology: Topology, item: int, weight: float, steps: Sequence[Step]) -> _Domain:
    if not steps:
        weights = topology.osd_weights(item, weight)
        return _Domain(sum(weights.values()), 1, (), weights)
    found = topology.below(item, steps[0].type, weight)
    children = [d for child, w in found if (d := _domain(topology, child, w, steps[1:])).weight]
    largest = sorted((child.most_copies for child in children), reverse=True)[: steps[0].number]
    return _Domain(sum(child.weight for child in children), sum(largest), children, {})


def _spread(domain: _Domain, copies: float, by_osd: dict[int, float]) -> None:
    for osd, weight in domain.osd_weights.items():
        by_osd[osd] += copies * weight / domain.weight
    # A child can be chosen only for the placement groups for which its parent was.
    how_often_chosen = copies / domain.most_copies
    weight_left = domain.weight
    # The heaviest go first, since what they may not take is left for the others.
    for child in sorted(domain.children, key=lambda child: child.most_copies / child.weight):
        by_weight = copies * min(1, child.weight / weight_left) if weight_left > 0 else copies
        given = min(by_weight, how_often_chosen * child.most_copies)
        _spread(child, given, by_osd)
        copies, weight_left = copies - given, weight_left - child.weight
