"""Our numbers in Cinder's terms. Tests hold each formula against Cinder's own."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from capacity_reporter.model.report import Location
from capacity_reporter.placement.standing import Standing
from capacity_reporter.settings import service_of
from capacity_reporter.text import GIB

Capabilities = Mapping[str, Any]

_AUTO_RATIO_WHEN_EMPTY = 20.0
# LVM's `location_info` has five fields too, but no fsid.
_RBD_LOCATION = re.compile(
    r":.*?:([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}):[^:]*:(.*)", re.DOTALL
)


def whole_gib(size_bytes: int) -> int:
    return -(-size_bytes // GIB)


def location_of(backend_id: str, capabilities: Capabilities) -> Location | None:
    """Find a backend's cluster and pool in its capabilities. It is None for other drivers.

    The RBD driver's `location_info` is `cluster:ceph.conf:fsid:user:pool`.
    """
    return _location(backend_id, str(capabilities.get("location_info")))


@functools.lru_cache(maxsize=2**14)
def _location(backend_id: str, location_info: str) -> Location | None:
    found = _RBD_LOCATION.search(location_info)
    return Location(service_of(backend_id), found[1], found[2]) if found else None


def measured(standing: Standing) -> dict[str, Any]:
    """The capabilities that replace, or add to, those of the stock driver."""
    usage = standing.usage
    capabilities = {
        "provisioned_capacity_gb": whole_gib(usage.committed_bytes),
        "capacity_report_age_seconds": round(standing.age_seconds, 1),
        **usage.ratios(),
    }
    if usage.pool.id != standing.image_pool.id:
        capabilities |= total_and_free(standing)
    return capabilities


def total_and_free(standing: Standing) -> dict[str, float]:
    """What the RBD driver would report if the data pool were its `rbd_pool`."""
    pool = standing.usage.pool
    total, free = standing.cluster.layout.total_bytes, pool.max_avail_bytes
    if pool.quota_bytes:
        total = pool.quota_bytes
        free = max(0, min(free, pool.quota_bytes - pool.stored_bytes))
    if standing.route.dynamic_total:
        total = free + pool.stored_bytes
    return {"total_capacity_gb": round(total / GIB, 2), "free_capacity_gb": round(free / GIB, 2)}


def has_known_size(capabilities: Capabilities) -> bool:
    """A driver that cannot reach Ceph reports its sizes as the word `unknown`."""
    sizes = (capabilities.get("total_capacity_gb"), capabilities.get("free_capacity_gb"))
    return all(isinstance(size, int | float) for size in sizes)


def over_subscription_ratio(capabilities: Capabilities, setting: str | float) -> float:
    if setting != "auto":
        return float(setting)
    if not has_known_size(capabilities):
        return 1.0
    if not capabilities["provisioned_capacity_gb"]:
        return _AUTO_RATIO_WHEN_EMPTY
    used = capabilities["total_capacity_gb"] - capabilities["free_capacity_gb"]
    return float(1 + capabilities["provisioned_capacity_gb"] / (used + 1))


def headroom_gb(capabilities: Capabilities) -> float:
    """The largest thin request that Cinder's `CapacityFilter` lets through."""
    total = capabilities["total_capacity_gb"]
    usable = total - math.floor(total * (capabilities.get("reserved_percentage") or 0) / 100)
    ratio = over_subscription_ratio(capabilities, capabilities["max_over_subscription_ratio"])
    return float(usable * ratio - capabilities["provisioned_capacity_gb"])
