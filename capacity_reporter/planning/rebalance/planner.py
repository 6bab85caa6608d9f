"""From the facts to a plan."""

import functools
from collections.abc import Iterator

from capacity_reporter.cloud.records import Volume
from capacity_reporter.planning.rebalance._notes import notes
from capacity_reporter.planning.rebalance._qos import qos_seconds
from capacity_reporter.planning.rebalance._rules import Left, Rules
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
    left: dict[str, Left] = {}
    for volume in volumes.values():
        found = maker.offers(volume)
        if isinstance(found, Left):
            left[volume.id] = found
        else:
            offers += found
    search = choose(balance.with_trash_purged(facts), offers, limits)
    if limits.drained:
        for id_, (_, obstacle) in search.obstacles.items():
            left[id_] = Left(Reason.DOES_NOT_FIT, obstacle.text)
    return Plan(
        VERSION,
        tuple(_move(facts, volumes[id_], *move) for id_, move in search.moves.items()),
        tuple(_pool_changes(facts, backends, balance, search.balance.settled())),
        tuple(_skipped(volumes[id_], why) for id_, why in left.items()),
        tuple(ClosedBackend(*closed) for closed in backends.closed.items()),
        tuple(sorted(limits.drained)),
        limits.target_ratio,
        limits.max_bytes,
        tuple(notes(facts, limits, backends, offers, search)),
    )


class _OfferMaker:
    def __init__(self, facts: Facts, backends: Backends, limits: Limits) -> None:
        self._facts, self._backends, self._limits = facts, backends, limits
        self._rules = Rules(facts, backends)
        self._choices: dict[object, tuple[Choices, Choices, Choices]] = {}
        self._preference = functools.cache(facts.settings.preference)

    def offers(self, volume: Volume) -> list[Offer] | Left:
        facts, limits = self._facts, self._limits
        if volume.id in limits.excluded_volumes or volume.project_id in limits.excluded_projects:
            return Left(Reason.EXCLUDED)
        if left := self._rules.why_not(volume, limits.includes_attached):
            return left
        [image] = facts.images[volume.id]
        description, size = facts.description(image), image.size_bytes
        assert description
        same_pool, same_cluster, elsewhere = self._choices_for(volume, image)
        ways = [(same_pool, 0), (same_cluster, description.flat_bytes)]
        # A move through a host or through Nova may write every byte.
        if volume.is_attached:
            ways = [(same_pool, size), (same_cluster, size)]
        # The copy through a host takes the volume's size, and cuts off what a LUKS header adds.
        if limits.crosses_clusters and not volume.is_encrypted:
            ways.append((elsewhere, size))
        source, written = (image.fsid, image.data_pool_id), description.most_written_bytes
        offset = self._preference(volume.backend or "").ratio_offset
        offers = [
            Offer(volume.id, source, size, written, copy_bytes, choices, offset)
            for choices, copy_bytes in ways
            if choices.destinations
        ]
        return offers or Left(self._why_no_way(volume, image, elsewhere))

    def _why_no_way(self, volume: Volume, image: ImageRecord, elsewhere: Choices) -> Reason:
        if elsewhere.destinations:
            return Reason.ENCRYPTED if volume.is_encrypted else Reason.OTHER_CLUSTER
        backends = self._backends
        if self._facts.disk_geometries:
            unsuited = set(backends.taking_type_of(volume)) - set(backends.suited_to(volume))
            if (self._limits.drained and unsuited) or not all(to.lists(image) for to in unsuited):
                return Reason.OTHER_GEOMETRY
        return Reason.NO_DESTINATION

    def _choices_for(self, volume: Volume, image: ImageRecord) -> tuple[Choices, Choices, Choices]:
        """In the image's own pool, in the rest of its cluster, and in other clusters."""
        kind = volume.volume_type, volume.availability_zone, volume.backend, image.pool_id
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
    [image] = facts.images[volume.id]
    description = facts.description(image)
    is_ours = not volume.is_attached and to.key[0] == offer.source[0]
    return Move(
        volume_id=volume.id,
        source=volume.backend or "",
        destination=to.name,
        size_bytes=volume.size_bytes,
        written_bytes=description.written_bytes if description else None,
        copy_bytes=offer.copy_bytes,
        project_id=volume.project_id,
        volume_name=volume.name,
        command=None if is_ours else migrate_command(volume.id, to.host),
        qos_seconds=qos_seconds(facts, image, to, offer.copy_bytes),
    )


def _skipped(volume: Volume, left: Left) -> Skipped:
    why = left.reason.name.lower(), left.reason.value, left.detail
    return Skipped(volume.id, volume.project_id, volume.backend or "", volume.size_bytes, *why)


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
