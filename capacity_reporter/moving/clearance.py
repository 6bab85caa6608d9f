"""Whether a planned move is still right, just before it is made.

A saved plan may be old, or edited, so all that a move's safety rests on is read again.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capacity_reporter.exception import ConfigurationError, NotYet, Objection
from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.moving.copies import Copy, copies
from capacity_reporter.moving.room import check_room
from capacity_reporter.settings import service_of
from capacity_reporter.text import human_bytes
from capacity_reporter.views.rebalance import reasons
from capacity_reporter.views.rebalance.backends import Backends, Destination
from capacity_reporter.views.rebalance.balance import Balance, Shift
from capacity_reporter.views.rebalance.ceiling import Ceiling
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.plan import Move, Plan
from capacity_reporter.views.rebalance.qos import qos_seconds
from capacity_reporter.views.rebalance.reasons import Left, Reason
from capacity_reporter.views.rebalance.retype import Retypes
from capacity_reporter.views.rebalance.rules import Rules
from capacity_reporter.views.rebalance.search import TOLERANCE
from capacity_reporter.views.rebalance.ways import Way, way_of
from capacity_reporter.watch.driver import OpenedImage

# From an fsid, a pool's name and an image's name.
OpenImage = Callable[[str, str, str], OpenedImage | None]
CountWatchers = Callable[[str, str, str], int | None]
_ATTACHED = "It is attached."


@dataclass(frozen=True)
class Clearance:
    """What the check before a move found, for making the move and judging its result."""

    host: str
    # As `pool/image`: the volume's image now, and the copy that Cinder will make.
    source_image: str
    destination_image: str
    # As the image is now. The plan's own figures may be old.
    copy_bytes: int
    qos_seconds: int
    # What the check after the move holds the result against.
    image: ImageRecord
    # A retype may go to any of several.
    destinations: tuple[Destination, ...]
    is_by_driver: bool
    leaves_trash: bool


def check_cloud(plan: Plan, facts: Facts, ignores_hints: bool) -> None:
    """Refuse a saved plan that is for another cloud, or that the flags do not allow."""
    fsids = {pool.fsid for pool in plan.pools}
    if fsids and fsids.isdisjoint(facts.reports):
        raise ConfigurationError(
            f"the plan is for the Ceph cluster {min(fsids)}, which is not one of those that were "
            "read; give the Ceph flags that it was made with, or make the plan again"
        )
    named = {service_of(name) for move in plan.moves for name in (move.source, move.destination)}
    if unknown := named - {service.name for service in facts.catalog.services}:
        raise ConfigurationError(
            f"the plan is for a cloud with the backend {min(unknown)}, which this cloud lacks; "
            "check --os-cloud or OS_*, or make the plan again"
        )
    ours = [name for m in plan.moves if not m.command for name in (m.source, m.destination)]
    if unread := set(map(service_of, ours)) - facts.configuration.volume_drivers.keys():
        raise ConfigurationError(
            f"the plan needs the backend {min(unread)}, and no cinder.conf that was read describes "
            f"it; add --host-config {min(unread).rpartition('@')[0]}=PATH"
        )
    if ours and (filters := facts.configuration.hint_filters) and not ignores_hints:
        raise ConfigurationError(
            f"the scheduler has {' and '.join(filters)}, and a move ignores the hints that users "
            "gave; add --ignore-hints to move all the same"
        )


class _Cleared(NamedTuple):
    image: ImageRecord
    to: Destination
    # The source's, and the destination's.
    shifts: tuple[Shift, Shift]
    # False for a retype that the scheduler may send elsewhere.
    is_certain: bool


class Rechecker:
    """Checks each move of a plan against fresh facts, just before it is made.

    It keeps the moves that it has cleared, as the counts may not show them yet.
    """

    def __init__(self, plan: Plan, open_image: OpenImage, count_watchers: CountWatchers) -> None:
        self._plan, self._open_image, self._count_watchers = plan, open_image, count_watchers
        self._cleared: dict[str, _Cleared] = {}

    def clear(self, move: Move, facts: Facts) -> Clearance:
        """Check that the move is still safe, fits and helps, and raise `Objection` if not.

        The catalog, the layouts, this volume, its image and its clones must be fresh in `facts`.
        """
        self.forget(move)
        backends = Backends(facts, frozenset(self._plan.drained))
        rules = Rules(facts, backends)
        volume = _unchanged_volume(move, facts, rules)
        [image] = facts.images[volume.id]
        candidates = _destinations(move, volume, image, facts, backends)
        way = way_of(facts, rules.servers, volume, candidates, move.new_volume_type)
        if isinstance(way, Left):
            raise Objection(str(way))
        if move.stays_thin and not way.stays_thin:
            raise Objection("It is no longer known to stay thin.")
        balance = Balance.of(facts.reports).with_trash_purged(facts)
        balance = balance.after(self._uncounted(facts)).settled()
        ours = {id_: each.to.key for id_, each in self._unfinished(facts) if each.is_certain}
        others = [copy for copy in copies(facts, backends, ours) if copy.volume_id != volume.id]
        is_thick = backends.is_thick(volume, move.new_volume_type)
        target = self._plan.target_ratio if self._plan.drained else None
        ceiling = Ceiling(facts, self._plan.target_use)
        for to in candidates:
            shifts = _shifts(facts, image, to, way)
            check_room(balance, to, shifts, way.peak_bytes, is_thick, others, target, ceiling)
        to, pool = candidates[0], balance.pool(image.pool_key).name
        self._check_limits(balance, to, shifts := _shifts(facts, image, to, way), others)
        self._check_images(move, image, pool, candidates)
        self._cleared[volume.id] = _Cleared(image, to, shifts, len(candidates) == 1)
        return Clearance(
            to.host,
            f"{pool}/{image.name}",
            f"{to.image_pool.name}/{image.name}",
            way.copy_bytes,
            max(qos_seconds(facts, image, each, way.peak_bytes) or 0 for each in candidates),
            image,
            candidates,
            way.is_by_driver,
            shifts[0].key in balance.keeping_trash,
        )

    def forget(self, move: Move) -> None:
        """Stop counting a move that was cleared, and then not made."""
        self._cleared.pop(move.volume_id, None)

    def _unfinished(self, facts: Facts) -> Iterator[tuple[str, _Cleared]]:
        """Our own moves whose source is still among the images, and so in the counts."""
        for volume_id, cleared in self._cleared.items():
            if any(image.id == cleared.image.id for image in facts.images.get(volume_id, ())):
                yield volume_id, cleared

    def _uncounted(self, facts: Facts) -> Iterator[Shift]:
        """What our own moves have yet to change in the counts."""
        # A target volume is counted as any other is.
        with_target = {volume.migration_target_of for volume in facts.volumes}
        for volume_id, (_, _, (leaving, arriving), _) in self._unfinished(facts):
            if leaving.key != arriving.key:
                yield leaving._replace(written_bytes=0)
                if len(facts.images[volume_id]) < 2 and volume_id not in with_target:
                    yield arriving._replace(written_bytes=0)

    def _check_limits(
        self, balance: Balance, to: Destination, shifts: Sequence[Shift], others: Sequence[Copy]
    ) -> None:
        """Object if the move would pass the operator's limits, or no longer gains anything."""
        plan, (leaving, arriving) = self._plan, shifts
        if plan.max_bytes is not None:
            left = plan.max_bytes - sum(c.shifts[1].written_bytes for c in self._cleared.values())
            if arriving.written_bytes > left:
                raise Objection(
                    f"It now copies up to {human_bytes(arriving.written_bytes)}, and --max-bytes "
                    f"allows {human_bytes(left)} more."
                )
        if plan.drained:
            return
        if plan.target_use:
            self._check_need(balance, leaving.key, plan.target_use, others)
            return
        # While the plan holds, any step may be part of an exchange that gains in the end.
        ours = (shift for cleared in self._cleared.values() for shift in cleared.shifts)
        without_ours = balance.after(Shift(key, -size, 0) for key, size, _ in ours)
        if all(self._is_as_planned(without_ours, shift.key) for shift in shifts):
            return
        if balance.ratio(leaving.key) <= (plan.target_ratio or 0):
            raise Objection(f"Its pool is at or below the target of {plan.target_ratio:g} already.")
        if balance.after(shifts).ratio(to.key) > balance.ratio(leaving.key):
            raise Objection("Its destination would now end with a higher ratio than its source.")

    def _check_need(
        self, balance: Balance, source: PoolKey, target: float, others: Sequence[Copy]
    ) -> None:
        """By Ceph's own figures, which may show more freed than the plan expected."""
        if not balance.is_above(source, target):
            raise Objection(f"Its disks are at or below {target:.0%} already.")
        recent = (self._cleared[c.volume_id] for c in others if c.volume_id in self._cleared)
        if not balance.after(each.shifts[0] for each in recent).is_above(source, target):
            raise NotYet("The last moves may be enough, and Ceph's statistics will soon show that.")

    def _is_as_planned(self, counted: Balance, key: PoolKey) -> bool:
        return any(
            abs((pool.before.virtual_usage_ratio or 0) - counted.ratio(key)) <= TOLERANCE
            for pool in self._plan.pools
            if pool.before and (pool.fsid, pool.name) == (key[0], counted.pool(key).name)
        )

    def _check_images(
        self, move: Move, image: ImageRecord, pool: str, candidates: Sequence[Destination]
    ) -> None:
        now = self._open_image(image.fsid, pool, image.name)
        if now is None:
            raise Objection(Reason.NO_IMAGE.value)
        if reason := reasons.in_ceph(now.snapshots):
            raise Objection(reason.value)
        if now.size_bytes != image.size_bytes:
            raise Objection("Its image has been resized.")
        # Cinder would copy it while it is being written to, and the later writes would be lost.
        if now.is_watched and not move.server_id:
            raise Objection("A Ceph client has its image open. `rbd status` names the client.")
        if move.server_id:
            count = self._count_watchers(image.fsid, pool, image.name)
            # As after a live move that failed once QEMU had switched.
            if not count:
                raise Objection(
                    "Its guest does not have its image open, and may be writing to another. Read "
                    '"Recovery of a live move" in docs/live.md.'
                )
            if count != 1:
                raise Objection("A second Ceph client has its image open. `rbd status` names it.")
        for to in candidates:
            if not to.lists(image) and self._open_image(image.fsid, to.image_pool.name, image.name):
                raise Objection(Reason.TWO_IMAGES.value)


def _shifts(facts: Facts, image: ImageRecord, to: Destination, way: Way) -> tuple[Shift, Shift]:
    found = facts.description(image)
    freed_bytes = found.most_written_bytes if found and way.peak_bytes else 0
    return (
        Shift(image.data_pool_key, -image.size_bytes, -freed_bytes),
        Shift(to.key, image.size_bytes, way.copy_bytes),
    )


def _unchanged_volume(move: Move, facts: Facts, rules: Rules) -> Volume:
    volume = next((each for each in facts.volumes if each.id == move.volume_id), None)
    if volume is None:
        raise Objection("It has been deleted.")
    if volume.backend != move.source:
        is_there = volume.service == service_of(move.destination)
        raise Objection(f"It is already on {'its destination' if is_there else volume.backend}.")
    if move.server_id and not volume.is_attached and not volume.is_moving:
        raise Objection("It has been detached, or its server deleted or shelved.")
    if left := rules.why_not(volume, includes_attached=bool(move.server_id)):
        raise Objection(_ATTACHED if left.reason is Reason.ATTACHED else str(left))
    if volume.size_bytes != move.size_bytes:
        raise Objection("It has been extended.")
    # The plan may have left that project's volumes alone.
    if volume.project_id != move.project_id:
        raise Objection("It has been transferred to another project.")
    if move.server_id:
        server = rules.servers.having(volume)
        if not server or server.id != move.server_id:
            raise Objection("It is attached to another server now.")
        if server.host != move.compute_host:
            raise Objection("Its server has been migrated to another host.")
        rules.servers.check_alone(volume, server)
    return volume


def _destinations(
    move: Move, volume: Volume, image: ImageRecord, facts: Facts, backends: Backends
) -> tuple[Destination, ...]:
    """Every backend that Cinder may pick. The plan's own comes first."""
    if not (new_type := move.new_volume_type):
        to = _destination(move, volume, backends)
        if to.key[0] != image.fsid:
            raise Objection("Its destination is in another Ceph cluster.")
        return (to,)
    if volume.volume_type != move.volume_type:
        raise Objection("It has been given another type.")
    retypes = Retypes(facts, backends)
    left = retypes.why_not(volume, new_type) or retypes.charge(volume, new_type)
    if isinstance(found := left or retypes.destinations(volume, image.fsid, new_type), Left):
        raise Objection(str(found))
    return tuple(sorted(found, key=lambda to: to.name != move.destination))


def _destination(move: Move, volume: Volume, backends: Backends) -> Destination:
    name = service_of(move.destination)
    if name == service_of(move.source):
        raise Objection("It is already on its destination.")
    if name not in backends.open:
        why = backends.closed.get(name, "It is gone.")
        raise Objection(f"Its destination takes no volumes now. {why}")
    if backends.open[name] not in backends.taking_type_of(volume):
        raise Objection("Its destination does not take its volume type in its availability zone.")
    if backends.open[name] not in backends.suited_to(volume):
        raise Objection("Its destination has another disk_geometry, which its guest cannot read.")
    return backends.open[name]
