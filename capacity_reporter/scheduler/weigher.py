"""`VirtualUsageWeigher`."""

from typing import Any

from cinder.scheduler.weights import capacity

from capacity_reporter.fault import Fault
from capacity_reporter.placement.standing import Standing
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Properties, Request

_FAULT = Fault("backends are weighed by free capacity, as weighing by virtual usage")


def are_comparable(states: list[Any]) -> bool:
    """A ratio and free gigabytes are not on one scale, so all must have had a report."""
    if not all(isinstance(state, PoolView) and state.standing for state in states):
        return False
    return any(isinstance(state.standing, Standing) for state in states)


class VirtualUsageWeigher(capacity.CapacityWeigher):
    """The lowest `virtual_usage_ratio` wins. Without reports, this is `CapacityWeigher`."""

    minval: float | None
    maxval: float | None
    _by_virtual_usage = False

    def weight_multiplier(self) -> float:
        # Cinder makes a weigher for each request, and asks this after `weigh_objects`.
        return 1.0 if self._by_virtual_usage else float(super().weight_multiplier())

    def weigh_objects(self, weighed_obj_list: list[Any], weight_properties: Properties) -> Any:
        states = [weighed.obj for weighed in weighed_obj_list]
        weights = None
        with _FAULT.contained():
            if are_comparable(states):
                weights = self._places_from_last(states, weight_properties)
        if weights is None:
            return super().weigh_objects(weighed_obj_list, weight_properties)
        self._by_virtual_usage = True
        self.minval, self.maxval = 0, max(weights)
        return weights

    def _places_from_last(self, views: list[PoolView], properties: Properties) -> list[float]:
        """Places rather than ratios: no single number could carry the ties and the expired."""
        request = Request.read(properties)
        # Cinder retries a failed create on whichever backend wins again, and a broken one, which
        # stays empty, would win every time.
        failed_on = (properties.get("retry") or {}).get("backends") or ()

        def key(view: PoolView) -> tuple[float, ...]:
            has_failed = view.backend_id in failed_on
            if isinstance(view.standing, Standing):
                return has_failed, 0, *view.standing.rank_key(request.added_bytes(view))
            return has_failed, 1, -self._weigh_object(view, properties)

        keys = [key(view) for view in views]
        places = {key: float(place) for place, key in enumerate(sorted(set(keys), reverse=True))}
        return [places[key] for key in keys]
