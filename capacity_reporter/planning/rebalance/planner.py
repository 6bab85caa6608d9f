"""From the facts to a plan."""

import functools
from collections.abc import Iterator

from capacity_reporter.cloud.records import Volume
from capacity_reporter.planning.rebalance import reasons
from capacity_reporter.planning.rebalance.backends import Backends, Destination, service_of
from capacity_reporter.planning.rebalance.balance import Balance
from capacity_reporter.planning.rebalance.facts import Facts, Limits
from capacity_reporter.planning.rebalance.plan import (
    VERSION,
    ClosedBackend,
    Figures,
    Move,
    Plan,
    PoolChange,
    Skipped,
    migrate_command,
)
from capacity_reporter.planning.rebalance.reasons import Reason
from capacity_reporter.planning.rebalance.search import Choices, Offer, choose
from capacity_reporter.usage import PoolUsage
from capacity_reporter.watch.snapshot import ImageRecord


def make_plan(facts: Facts, limits: Limits) -> Plan:
    backends, balance = Backends(facts, limits.drained), Balance.of(facts.reports)
    volumes = {
        volume.id: volume
        for volume in facts.volumes
        if volume.backend and (not limits.drained or service_of(volume.backend) in limits.drained)
    }
    maker = _OfferMaker(facts, backends, limits)
    offers: list[Offer] = []
    left: dict[str, Reason] = {}
    for volume in volumes.values():
        found = maker.offers(volume)
        if isinstance(found, Reason):
            left[volume.id] = found
        else:
            offers += found
    search = choose(balance, offers, limits)
    if limits.drained:
        unplaced = (id_ for id_ in volumes if id_ not in left and id_ not in search.moves)
        left |= dict.fromkeys(list(unplaced), Reason.DOES_NOT_FIT)
    return Plan(
        VERSION,
        tuple(_move(facts, volumes[id_], *move) for id_, move in search.moves.items()),
        tuple(_pool_changes(facts, backends, balance, search.balance.settled())),
        tuple(_skipped(volumes[id_], reason) for id_, reason in left.items()),
        tuple(ClosedBackend(*closed) for closed in backends.closed.items()),
        tuple(sorted(limits.drained)),
        limits.target_ratio,
    )


class _OfferMaker:
    def __init__(self, facts: Facts, backends: Backends, limits: Limits) -> None:
        self._facts, self._backends, self._limits = facts, backends, limits
        self._choices: dict[object, tuple[Choices, Choices, Choices]] = {}
        self._preference = functools.cache(facts.settings.preference)

    def offers(self, volume: Volume) -> list[Offer] | Reason:
        facts, limits = self._facts, self._limits
        if volume.id in limits.excluded_volumes or volume.project_id in limits.excluded_projects:
            return Reason.EXCLUDED
        images = facts.images.get(volume.id, ())
        if reason := (
            reasons.in_cinder(volume, volume.id in facts.snapshotted, limits.includes_attached)
            or self._backends.at_source(volume, images)
        ):
            return reason
        [image] = images
        if not (details := facts.details.get(image)) or not image.size_bytes:
            return Reason.UNREADABLE
        if reason := reasons.in_ceph(details.snapshots):
            return reason
        size = image.size_bytes
        written = size if details.written_bytes is None else details.written_bytes
        # A clone becomes a full copy. A move through a host or through Nova may write every byte.
        copied = min(size, written + details.parent_overlap_bytes)
        same_pool, same_cluster, elsewhere = self._choices_for(volume, image)
        ways = [(same_pool, 0), (same_cluster, copied)]
        if volume.is_attached:
            ways = [(same_pool, size), (same_cluster, size)]
        if limits.crosses_clusters:
            ways.append((elsewhere, size))
        source = image.fsid, image.data_pool_id
        offset = self._preference(volume.backend or "").ratio_offset
        offers = [
            Offer(volume.id, source, size, written, copy_bytes, choices, offset)
            for choices, copy_bytes in ways
            if choices.destinations
        ]
        return offers or (Reason.OTHER_CLUSTER if elsewhere.destinations else Reason.NO_DESTINATION)

    def _choices_for(self, volume: Volume, image: ImageRecord) -> tuple[Choices, Choices, Choices]:
        """In the image's own pool, in the rest of its cluster, and in other clusters."""
        kind = volume.volume_type, volume.availability_zone, image.fsid, image.pool_id
        if kind not in self._choices:
            suited, is_thick = self._backends.suited_to(volume), self._backends.is_thick(volume)
            same_pool = tuple(to for to in suited if to.lists(image))
            near = tuple(to for to in suited if to.key[0] == image.fsid)
            far = tuple(to for to in suited if to not in near)
            if self._limits.drained:
                near = tuple(to for to in near if to not in same_pool)
            else:
                # A move within a pool gains nothing. Its backends stay among the near ones, for
                # the search to take a move back.
                near, same_pool = () if near == same_pool else near, ()
            self._choices[kind] = (
                Choices(same_pool, is_thick),
                Choices(near, is_thick),
                Choices(far, is_thick),
            )
        return self._choices[kind]


def _move(facts: Facts, volume: Volume, offer: Offer, to: Destination) -> Move:
    details = facts.details[facts.images[volume.id][0]]
    is_ours = not volume.is_attached and to.key[0] == offer.source[0]
    return Move(
        volume_id=volume.id,
        source=volume.backend or "",
        destination=to.name,
        size_bytes=volume.size_bytes,
        written_bytes=details.written_bytes if details else None,
        copy_bytes=offer.copy_bytes,
        project_id=volume.project_id,
        volume_name=volume.name,
        command=None if is_ours else migrate_command(volume.id, to.host),
    )


def _skipped(volume: Volume, reason: Reason) -> Skipped:
    source, code = volume.backend or "", reason.name.lower()
    return Skipped(volume.id, volume.project_id, source, volume.size_bytes, code, reason.value)


def _pool_changes(
    facts: Facts, backends: Backends, before: Balance, after: Balance
) -> Iterator[PoolChange]:
    for fsid, report in facts.reports.items():
        for pool in report.layout.pools:
            key = fsid, pool.id
            if pool.id in report.counts:
                figures = _figures(before.usage(key)), _figures(after.usage(key))
                yield PoolChange(pool.name, fsid, *figures, backends.problems(key))
            elif pool.may_hold_images:
                yield PoolChange(pool.name, fsid, None, None, backends.problems(key))


def _figures(usage: PoolUsage) -> Figures:
    ratios = usage.ratios()
    return Figures(
        usage.committed_bytes,
        ratios["own_ratio"],
        ratios["storage_ratio"],
        ratios["virtual_usage_ratio"],
    )
