"""How long an image's QoS limits make its copy take."""

import math

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.description import Description
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.facts import Facts


def qos_seconds(facts: Facts, image: ImageRecord, to: Destination, peak_bytes: int) -> int | None:
    """Return the least time that QoS limits allow for the copy, or None if no limit applies.

    Cinder reads the whole size, written or not, an object at a time. It writes to an image that has
    taken over the source's own limits. The driver writes only the data, and QEMU the holes too.
    """
    description = facts.description(image)
    if not description or (to.lists(image) and not peak_bytes):
        return None
    source, destination = image.pool_key, (to.key[0], to.image_pool.id)
    seconds = max(
        _seconds(description, dict(facts.options_of(source).qos), "read_", image.size_bytes),
        _seconds(description, dict(facts.options_of(destination).qos), "write_", peak_bytes),
    )
    return math.ceil(seconds) or None


def _seconds(image: Description, of_pool: dict[str, int], direction: str, amount: int) -> float:
    limits = of_pool | dict(image.qos)
    return max(
        (
            work / limit
            for unit, work in (("bps", amount), ("iops", amount / image.object_bytes))
            for kind in ("", direction)
            if (limit := limits.get(f"rbd_qos_{kind}{unit}_limit"))
        ),
        default=0,
    )
