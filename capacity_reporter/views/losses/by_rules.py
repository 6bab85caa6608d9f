"""Every pool's numbers before and after a change of disks, sizes or quotas.

These follow from the rules alone, which cannot tell whether a loss destroys data. For that, and for
the fill before the balancer has worked, see `api.what_if`.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from capacity_reporter.disks.edits import marked_out, osds_under, with_copies_of
from capacity_reporter.disks.expected import expected_shares
from capacity_reporter.disks.placing import placed
from capacity_reporter.model.layout import Layout, Pool
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import OSD_TYPE, PoolRule, Take, Topology
from capacity_reporter.usage.ratios import ClusterUsage, committed_by_pool, finite
from capacity_reporter.views.losses.rows import PoolState

# Trying every host of a large cluster would take minutes, and the worst is one with much data.
MOST_DOMAINS_TRIED = 12


@dataclass(frozen=True)
class Changes:
    # Names of OSDs or CRUSH buckets.
    without: tuple[str, ...] = ()
    add_like: tuple[str, ...] = ()
    # Bytes by pool name: how much more is provisioned, and the new quota, or 0 for none.
    grow: Mapping[str, int] = field(default_factory=dict)
    quota: Mapping[str, int] = field(default_factory=dict)
    # Bytes by pool name: how much more is written, before replication.
    write: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Loss:
    """The failure domain whose loss leaves a pool worst off."""

    domain: str
    type: str
    after: PoolState


def names_in(topology: Topology) -> dict[str, int]:
    """The OSDs and buckets that a change may name. `host~ssd` is CRUSH's own shadow of `host`."""
    items = (*topology.buckets, *topology.osds)
    return {name: item for item in items if "~" not in (name := topology.name_of(item))}


def states(
    report: Report, topology: Topology, changes: Changes | None = None
) -> dict[int, PoolState]:
    """Work out each pool's numbers after the changes, by pool id.

    A pool whose OSDs change gets the expected placement; the rest keep theirs.
    """
    changes, layout = changes or Changes(), report.layout
    committed = committed_by_pool(report.counts.values())
    committed.update({layout.pools_by_name[name].id: size for name, size in changes.grow.items()})
    pools = (
        replace(
            _written_to(pool, changes.write.get(pool.name, 0)),
            quota_bytes=changes.quota.get(pool.name, pool.quota_bytes),
            # Ceph's flag is about today's quota and disks.
            full=pool.full and not (pool.name in changes.quota or changes.add_like),
        )
        for pool in layout.pools
    )
    layout = replace(layout, pools=tuple(pools))
    if changes.without or changes.add_like:
        topology = _changed(topology, changes)
        layout = placed(layout, topology)
    usage, fullest_use = ClusterUsage(layout, committed), _fullest_use(layout, topology)

    def state(pool: Pool) -> PoolState:
        own, use = usage.of(pool), fullest_use(layout.table.column(pool.id).reach)
        return PoolState(
            committed_bytes=own.committed_bytes,
            quota_bytes=pool.quota_bytes or None,
            room_bytes=round(own.room_bytes),
            available_bytes=usage.available_bytes(pool),
            own_ratio=finite(own.own_ratio()),
            storage_ratio=finite(own.storage_ratio),
            virtual_usage_ratio=finite(own.virtual_usage_ratio),
            limiting_osd=usage.limiting_osd(own),
            placement=pool.placement,
            fullest_osd_use=use,
            recoverable=not pool.problems and use is not None and use < topology.backfillfull_ratio,
            problems=pool.problems,
        )

    return {pool.id: state(pool) for pool in layout.pools if pool.may_hold_images}


def evened_out(
    report: Report, topology: Topology, changes: Changes | None = None
) -> dict[int, PoolState]:
    """As `states`, with the expected placement: the best that the balancer could do."""
    rules = {id_: replace(rule, measured=None) for id_, rule in topology.rules.items()}
    topology = replace(topology, rules=rules)
    return states(replace(report, layout=placed(report.layout, topology)), topology, changes)


def worst_losses(report: Report, topology: Topology) -> dict[int, Loss]:
    """By pool id. A loss that cannot be recovered from is worse than any that can."""
    candidates = functools.cache(lambda size, takes: _domains(topology, PoolRule(size, takes)))
    without = functools.cache(lambda name: states(report, topology, Changes(without=(name,))))

    def badness(loss: Loss) -> tuple[bool, float]:
        ratio = loss.after.storage_ratio
        return not loss.after.recoverable, float("inf") if ratio is None else ratio

    worst = {}
    for pool in report.layout.pools:
        if pool.may_hold_images and (rule := topology.rules.get(pool.id)):
            domains = candidates(rule.size, rule.takes)
            if losses := [Loss(name, kind, without(name)[pool.id]) for name, kind in domains]:
                worst[pool.id] = max(losses, key=badness)
    return worst


def _written_to(pool: Pool, size_bytes: int) -> Pool:
    used = pool.quota_used_bytes
    return replace(
        pool,
        stored_bytes=pool.stored_bytes + size_bytes,
        raw_used_bytes=pool.raw_used_bytes + round(size_bytes * pool.overhead),
        quota_used_bytes=None if used is None else used + size_bytes,
    )


def _domains(topology: Topology, rule: PoolRule) -> list[tuple[str, str]]:
    """The names and types of a rule's failure domains, those with the most of its data first."""
    copies = expected_shares(topology, rule).parts
    held: dict[tuple[str, str], float] = defaultdict(float)
    for take in rule.takes:
        kind = take.steps[0].type if take.steps else OSD_TYPE
        for item, _ in topology.below(take.item, kind):
            name = topology.name_of(item).partition("~")[0]
            held[name, kind] += sum(copies.get(osd, 0) for osd in topology.osd_weights(item))
    return sorted(filter(held.get, held), key=held.__getitem__, reverse=True)[:MOST_DOMAINS_TRIED]


def _fullest_use(layout: Layout, topology: Topology) -> Callable[[tuple[int, ...]], float | None]:
    osds = [topology.osds[id_] for id_ in layout.table.osds]
    used = [float(osd.reserved_bytes) for osd in osds]
    for pool in layout.pools:
        layout.table.column(pool.id).add_to(used, pool.raw_used_bytes)
    return functools.cache(
        lambda rows: max((used[row] / osds[row].size_bytes for row in rows), default=None)
    )


def _changed(before: Topology, changes: Changes) -> Topology:
    names = names_in(before)
    lost = {osd for name in changes.without for osd in osds_under(before, names[name])}
    # The copies come first, so that a host can be replaced by one like it.
    after = marked_out(with_copies_of(before, changes.add_like), lost)

    @functools.cache
    def is_touched(takes: tuple[Take, ...]) -> bool:
        return any(before.osd_weights(t.item) != after.osd_weights(t.item) for t in takes)

    rules = {
        id_: replace(rule, measured=None) if is_touched(rule.takes) else rule
        for id_, rule in before.rules.items()
    }
    return replace(after, rules=rules)
