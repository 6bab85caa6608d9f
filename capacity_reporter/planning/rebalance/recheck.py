"""Whether a planned move is still right, just before it is made.

A saved plan may be old, or edited, so all that a move's safety rests on is read again.
"""

from collections.abc import Callable
from dataclasses import dataclass

from capacity_reporter.cloud.records import Volume
from capacity_reporter.driver import OpenedImage
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning.rebalance import reasons
from capacity_reporter.planning.rebalance.backends import Backends, Destination, service_of
from capacity_reporter.planning.rebalance.balance import Balance, Shift
from capacity_reporter.planning.rebalance.facts import Facts
from capacity_reporter.planning.rebalance.plan import Move, Plan
from capacity_reporter.planning.rebalance.reasons import Reason
from capacity_reporter.planning.rebalance.search import TOLERANCE
from capacity_reporter.watch.snapshot import ImageRecord, PoolKey

# From an fsid, a pool's name and an image's name.
OpenImage = Callable[[str, str, str], OpenedImage | None]
_ATTACHED = "It is attached."


class Objection(Exception):
    """Why a move is skipped, as a sentence about the volume."""


@dataclass(frozen=True)
class Clearance:
    host: str
    # As `pool/image`: the volume's image now, and the copy that Cinder will make.
    source_image: str
    destination_image: str


def check_cloud(plan: Plan, facts: Facts) -> None:
    """Refuse a plan that was made for another cloud."""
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


class Rechecker:
    """It keeps the moves that it has cleared, as the pools are not counted again for each."""

    def __init__(self, plan: Plan, open_image: OpenImage) -> None:
        self._plan, self._open_image = plan, open_image
        self._shifts: list[Shift] = []

    def clear(self, move: Move, facts: Facts) -> Clearance:
        """Raises `Objection`. The catalog, the layouts and this volume must be fresh in `facts`."""
        volume = _unchanged_volume(move, facts)
        backends, images = Backends(facts), facts.images.get(volume.id, ())
        if reason := backends.at_source(volume, images):
            raise Objection(reason.value)
        [image] = images
        to = _destination(move, volume, backends)
        if to.key[0] != image.fsid:
            raise Objection("Its destination is in another Ceph cluster.")
        shifts = [
            Shift((image.fsid, image.data_pool_id), -image.size_bytes, 0),
            Shift(to.key, image.size_bytes, 0),
        ]
        counted = Balance.of(facts.reports)
        balance = counted.after(self._shifts).settled()
        refusal = balance.refusal(to, image.size_bytes, move.copy_bytes, backends.is_thick(volume))
        if refusal:
            raise Objection(f"Its destination cannot take it now. {refusal}")
        rise = balance.after(shifts).ratio(to.key) - balance.ratio(shifts[0].key)
        # While the plan holds, such a step may be part of an exchange that gains in the end.
        is_stale = not all(self._is_as_planned(counted, shift.key) for shift in shifts)
        if rise > 0 and is_stale and not self._plan.drained:
            raise Objection("Its destination would now end with a higher ratio than its source.")
        pool = balance.pool((image.fsid, image.pool_id)).name
        self._check_images(image, pool, to)
        self._shifts += shifts
        return Clearance(to.host, f"{pool}/{image.name}", f"{to.image_pool.name}/{image.name}")

    def _is_as_planned(self, counted: Balance, key: PoolKey) -> bool:
        return any(
            abs((pool.before.virtual_usage_ratio or 0) - counted.ratio(key)) <= TOLERANCE
            for pool in self._plan.pools
            if pool.before and (pool.fsid, pool.name) == (key[0], counted.pool(key).name)
        )

    def _check_images(self, image: ImageRecord, pool: str, to: Destination) -> None:
        now = self._open_image(image.fsid, pool, image.name)
        if now is None:
            raise Objection(Reason.NO_IMAGE.value)
        if reason := reasons.in_ceph(now.snapshots):
            raise Objection(reason.value)
        if now.size_bytes != image.size_bytes:
            raise Objection("Its image has been resized.")
        # Cinder would copy it while it is being written to, and the later writes would be lost.
        if now.is_watched:
            raise Objection("A Ceph client has its image open. `rbd status` names the client.")
        if not to.lists(image) and self._open_image(image.fsid, to.image_pool.name, image.name):
            raise Objection(Reason.TWO_IMAGES.value)


def _unchanged_volume(move: Move, facts: Facts) -> Volume:
    volume = next((each for each in facts.volumes if each.id == move.volume_id), None)
    if volume is None:
        raise Objection("It has been deleted.")
    if volume.backend != move.source:
        is_there = service_of(volume.backend or "") == service_of(move.destination)
        raise Objection(f"It is already on {'its destination' if is_there else volume.backend}.")
    if reason := reasons.in_cinder(volume, volume.id in facts.snapshotted, includes_attached=False):
        raise Objection(_ATTACHED if reason is Reason.ATTACHED else reason.value)
    if volume.size_bytes != move.size_bytes:
        raise Objection("It has been extended.")
    return volume


def _destination(move: Move, volume: Volume, backends: Backends) -> Destination:
    name = service_of(move.destination)
    if name == service_of(move.source):
        raise Objection("It is already on its destination.")
    if name not in backends.open:
        why = backends.closed.get(name, "It is gone.")
        raise Objection(f"Its destination takes no volumes now. {why}")
    if backends.open[name] not in backends.suited_to(volume):
        raise Objection("Its destination does not take its volume type in its availability zone.")
    return backends.open[name]
