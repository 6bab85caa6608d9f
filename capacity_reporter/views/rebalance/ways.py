"""How Cinder would copy a volume, and what that takes."""

from collections.abc import Sequence
from typing import NamedTuple

from capacity_reporter.model.cinder import Volume
from capacity_reporter.views.rebalance.attached import Servers
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Left, Reason
from capacity_reporter.views.rebalance.retype import takes_driver_s_copy


class Way(NamedTuple):
    # What is expected to arrive.
    copy_bytes: int
    # What the destination must have room for while the copy runs, in case that is wrong.
    peak_bytes: int
    # The RBD driver's own copy. Any other goes to a target volume, through Nova or a host.
    is_by_driver: bool
    stays_thin: bool


def way_of(
    facts: Facts,
    servers: Servers,
    volume: Volume,
    destinations: Sequence[Destination],
    new_type: str | None,
) -> Way | Left:
    """Work out how Cinder would copy the volume, or why that copy would not be safe.

    The rules must have let the volume move, and the destinations must be in one cluster.
    """
    [image] = facts.images[volume.id]
    found, size = facts.description(image), image.size_bytes
    assert found
    is_near = destinations[0].key[0] == image.fsid
    is_plain = not new_type or takes_driver_s_copy(facts, volume.volume_type, new_type)
    if is_near and is_plain and not volume.is_attached:
        copy_bytes = 0 if all(to.lists(image) for to in destinations) else found.flat_bytes
        return Way(copy_bytes, copy_bytes, is_by_driver=True, stays_thin=True)
    # A target volume gets the volume's size, so it would cut off a LUKS header's worth, or more.
    if volume.is_encrypted:
        return Left(Reason.ENCRYPTED)
    if size != volume.size_bytes:
        return Left(Reason.OTHER_SIZE)
    is_thin = is_near and volume.is_attached and servers.keeps_thin(volume, found)
    return Way(found.flat_bytes if is_thin else size, size, is_by_driver=False, stays_thin=is_thin)
