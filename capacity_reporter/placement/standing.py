"""One backend's numbers, and the rank and the refusal that follow from them for a request."""

from dataclasses import dataclass, field

from capacity_reporter.model.layout import Pool
from capacity_reporter.model.report import Route
from capacity_reporter.usage.ratios import ClusterUsage, PoolUsage, ratio


@dataclass(frozen=True)
class Expired:
    """The backend has had a report, and no longer has a usable one."""

    age_seconds: float | None
    # Its last numbers, plus all that was placed since. None if its pool was never counted.
    last: "Standing | None" = field(default=None, compare=False)


# Not frozen, for the same reason as `PoolUsage`.
@dataclass(unsafe_hash=True)
class Standing:
    """One backend's numbers at one moment, with the placements that are pending."""

    route: Route
    image_pool: Pool
    # Of the pool that gets the backend's data. Both include pending placements.
    usage: PoolUsage
    cluster: ClusterUsage
    pending_bytes: int
    age_seconds: float

    @property
    def is_nearly_full(self) -> bool:
        nearly_full = self.cluster.layout.nearly_full_pools
        return self.usage.pool.id in nearly_full or self.image_pool.id in nearly_full

    def rank_key(self, added_bytes: int) -> tuple[float, float]:
        """Return the two ratios by which the backend is ranked for a request. The lowest wins.

        The request is left out of `storage_ratio`, so that pools on the same disks tie whatever
        their overhead, and `own_ratio` decides between them.
        """
        own_ratio = self.usage.own_ratio(added_bytes)
        return max(own_ratio, self.usage.storage_ratio), own_ratio

    def refusal(
        self, added_bytes: int, ratio_limit: float | None, if_nearly_full: bool = False
    ) -> str | None:
        """Why the backend must not provision that much more, if there is a reason."""
        if added_bytes <= 0:
            return None
        for pool in (self.usage.pool, self.image_pool):
            if pool.full:
                return f"pool {pool.name} takes no more writes: its quota or an OSD is full"
        if if_nearly_full and self.is_nearly_full:
            return "its disks or its quota are nearly full, and refuse_nearly_full is set"
        # The ratio cannot rise by more than this, which spares most requests a look at every OSD.
        most_rise = ratio(added_bytes, min(self.usage.room_bytes, self.usage.own_limit_bytes))
        if ratio_limit is not None and self.usage.virtual_usage_ratio + most_rise > ratio_limit:
            after = self.cluster.ratio_after(self.usage.pool, added_bytes)
            if after > ratio_limit:
                return (
                    f"virtual_usage_ratio would be {after:.3f}, over the "
                    f"max_over_subscription_ratio of {ratio_limit:g}"
                )
        return None
