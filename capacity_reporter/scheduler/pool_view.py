"""One of Cinder's pool states, with our numbers laid over it."""

from collections.abc import Set
from typing import Any

from cinder.scheduler import host_manager
from oslo_config import cfg

from capacity_reporter.placement import capabilities
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.report import Location


class PoolView(host_manager.PoolState):
    """A copy for one request. Cinder's own state keeps its own numbers, for when ours expire."""

    def __init__(
        self,
        original: Any,
        location: Location,
        standing: Standing | Expired | None,
        backends_on_pool: Set[str],
    ) -> None:
        self.__dict__.update(vars(original))
        self._original = original
        self.location = location
        self.standing = standing
        self.backends_on_pool = backends_on_pool
        self.ratio_limit: float | None = None
        if isinstance(standing, Standing):
            self._merge(standing)

    def _merge(self, standing: Standing) -> None:
        measured = capabilities.measured(standing)
        merged = self._original.capabilities.data | measured
        merged["pending_capacity_gb"] = capabilities.whole_gib(standing.pending_bytes)
        setting = merged.get("max_over_subscription_ratio") or cfg.CONF.max_over_subscription_ratio
        self.max_over_subscription_ratio = capabilities.over_subscription_ratio(merged, setting)
        if setting == "auto":
            merged["max_over_subscription_ratio"] = self.max_over_subscription_ratio
        else:
            self.ratio_limit = self.max_over_subscription_ratio
        self.provisioned_capacity_gb = merged["provisioned_capacity_gb"]
        # Otherwise Cinder's stay, as it takes each new volume off the free space.
        if "total_capacity_gb" in measured:
            self.total_capacity_gb = measured["total_capacity_gb"]
            self.free_capacity_gb = measured["free_capacity_gb"]
        self.capabilities = host_manager.ReadOnlyDict(merged)

    def consume_from_volume(self, volume: Any, update_time: bool = True) -> None:
        self._original.consume_from_volume(volume, update_time)
