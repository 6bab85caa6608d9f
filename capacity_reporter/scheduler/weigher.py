"""`VirtualUsageWeigher`."""

from collections.abc import Iterable, Sequence
from typing import Any

from cinder.scheduler.weights import capacity

from capacity_reporter.fault import Fault
from capacity_reporter.placement import ranking
from capacity_reporter.placement.standing import Standing
from capacity_reporter.scheduler import configured
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Properties, Request

_FAULT = Fault("weighing by virtual usage", meanwhile="Backends are weighed by free capacity")


def are_comparable(states: list[Any]) -> bool:
    """Whether ratios are used, which takes at least one fresh report."""
    return any(isinstance(s, PoolView) and isinstance(s.standing, Standing) for s in states)


def candidates(states: Iterable[Any], properties: Properties) -> list[ranking.Candidate]:
    request, preference = Request.read(properties), configured.settings().preference
    failed_on = (properties.get("retry") or {}).get("backends") or ()

    def candidate(state: Any) -> ranking.Candidate:
        name, is_rbd = state.backend_id, isinstance(state, PoolView)
        standing, added = (state.standing, request.added_bytes(state)) if is_rbd else (None, 0)
        return ranking.Candidate(name, standing, added, preference(name), name in failed_on)

    return [candidate(state) for state in states]


def last_ranking(states: Iterable[Any]) -> Sequence[ranking.Ranked]:
    """The ranking that this weigher made of these states, if it made one."""
    return next((state.ranking for state in states if isinstance(state, PoolView)), ())


class VirtualUsageWeigher(capacity.CapacityWeigher):
    """The lowest `virtual_usage_ratio` wins. Without reports, this is `CapacityWeigher`."""

    minval: float | None
    maxval: float | None
    _by_virtual_usage = False

    def weight_multiplier(self) -> float:
        # Cinder makes a weigher for each request, and asks this after `weigh_objects`.
        if self._by_virtual_usage:
            return configured.settings().weight_multiplier
        return float(super().weight_multiplier())

    def weigh_objects(self, weighed_obj_list: list[Any], weight_properties: Properties) -> Any:
        places = None
        with _FAULT.contained():
            places = self._places_from_last(weighed_obj_list, weight_properties)
        if places is None:
            return super().weigh_objects(weighed_obj_list, weight_properties)
        self._by_virtual_usage = True
        self.minval, self.maxval = 0, max(places)
        return places

    def _places_from_last(self, weighed: list[Any], properties: Properties) -> list[float] | None:
        """Weigh each backend by its place from the last, or return None to leave it to Cinder.

        These are places rather than ratios, as no ratio could carry the ties and the handicaps.
        """
        states = [each.obj for each in weighed]
        views = [state for state in states if isinstance(state, PoolView)]
        # In observe mode a real request has Cinder's own states, and only a rehearsal has views.
        if configured.settings().observe_only and not views:
            return None
        found = candidates(states, properties)
        if not are_comparable(views) and not any(c.preference.is_avoided for c in found):
            return None
        cinder_weights = []
        if ranking.needs_cinder_s_weights(found):
            multiplier = super().weight_multiplier()
            cinder_weights = [multiplier * w for w in super().weigh_objects(weighed, properties)]
        ranked = ranking.rank(found, cinder_weights)
        for view in views:
            view.ranking = ranked
        places = {each.candidate.name: float(ranked[-1].place - each.place) for each in ranked}
        return [places[candidate.name] for candidate in found]
