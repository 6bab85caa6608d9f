"""One of Cinder's pool states, with our numbers laid over it."""

import functools
from collections.abc import Callable, Sequence, Set
from typing import Any

from cinder.scheduler import host_manager
from oslo_config import cfg

from capacity_reporter.model.report import Location
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.ranking import Ranked
from capacity_reporter.placement.standing import Expired, Standing


class _MergedCapabilities(host_manager.ReadOnlyDict):
    """A backend's capabilities with ours laid over them.

    They are merged on first use, since most requests ask for none of ours.
    """

    def __init__(self, reported: dict[str, Any], standing: Standing) -> None:
        self._reported, self._standing = reported, standing

    @functools.cached_property
    def data(self) -> dict[str, Any]:
        merged = self._reported | capabilities.measured(self._standing)
        merged["pending_capacity_gb"] = capabilities.whole_gib(self._standing.pending_bytes)
        if _ratio_setting(merged) == "auto":
            ratio = capabilities.over_subscription_ratio(merged, "auto")
            merged["max_over_subscription_ratio"] = ratio
        return merged


def _ratio_setting(reported: dict[str, Any]) -> Any:
    return reported.get("max_over_subscription_ratio") or cfg.CONF.max_over_subscription_ratio


class PoolView(host_manager.PoolState):
    """A copy of one of Cinder's pool states, with our numbers in it, for one request.

    Cinder's own state keeps its own numbers, for when ours expire.
    """

    ratio_limit: float | None = None
    # The weigher leaves its work here, for the record of the placement.
    ranking: Sequence[Ranked] = ()

    def __init__(
        self,
        original: Any,
        location: Location,
        standing: Standing | Expired | None,
        backends_on_pool: Set[str] | Callable[[Location], Set[str]],
    ) -> None:
        self.__dict__ = {**vars(original)}
        self._original = original
        self.location = location
        self.standing = standing
        self._backends_on_pool = backends_on_pool
        if isinstance(standing, Standing):
            self._merge(standing)

    @functools.cached_property
    def backends_on_pool(self) -> Set[str]:
        given = self._backends_on_pool
        return given(self.location) if callable(given) else given

    def _merge(self, standing: Standing) -> None:
        reported = self._original.capabilities.data
        self.capabilities = _MergedCapabilities(reported, standing)
        self.provisioned_capacity_gb = capabilities.whole_gib(standing.usage.committed_bytes)
        if _ratio_setting(reported) == "auto":
            self.max_over_subscription_ratio = self.capabilities["max_over_subscription_ratio"]
        else:
            self.ratio_limit = self.max_over_subscription_ratio
        # Otherwise Cinder's stay, as it takes each new volume off the free space.
        if standing.usage.pool.id != standing.image_pool.id:
            self.total_capacity_gb = self.capabilities["total_capacity_gb"]
            self.free_capacity_gb = self.capabilities["free_capacity_gb"]

    def consume_from_volume(self, volume: Any, update_time: bool = True) -> None:
        self._original.consume_from_volume(volume, update_time)
