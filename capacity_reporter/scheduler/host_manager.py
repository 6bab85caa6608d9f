"""Receives reports and peers' placements, and merges them into Cinder's view of each pool."""

import functools
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from cinder.scheduler import host_manager

from capacity_reporter import rpc
from capacity_reporter.fault import Fault
from capacity_reporter.model import report
from capacity_reporter.model.report import Location
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.scheduler import configured, inspection
from capacity_reporter.scheduler.pool_view import PoolView


class VirtualUsageHostManager(host_manager.HostManager):
    """Gives Cinder's filters and weighers our numbers for each RBD backend that has a report."""

    def __init__(self) -> None:
        self.ledger = Ledger(configured.settings())
        self._expired: set[str] = set()
        # One for each subject, and bounded, because a message can claim to be from any host.
        self._fault = functools.lru_cache(maxsize=4096)(Fault)
        super().__init__()

    def update_service_capabilities(
        self, service_name: str, host: str, capabilities: Any, cluster_name: Any, timestamp: Any
    ) -> None:
        if service_name != report.SERVICE_NAME:
            super().update_service_capabilities(
                service_name, host, capabilities, cluster_name, timestamp
            )
            return
        with self._fault(f"capacity reports from {host!s:.255}").contained():
            self.ledger.receive(report.decode(capabilities), _seconds_since(timestamp))

    def cinder_s_states(self, context: Any) -> Iterable[Any]:
        """Return the backends' states with Cinder's own numbers only."""
        states: Iterable[Any] = super().get_all_backend_states(context)
        return states

    def get_all_backend_states(self, context: Any) -> Iterable[Any]:
        states = self.cinder_s_states(context)
        return states if configured.settings().observe_only else self.merged(states)

    def known_states(self) -> list[Any]:
        """Cinder's states as the last request found them, with no look at the database."""
        backends = list(self.backend_state_map.values())
        return [pool for backend in backends for pool in list(backend.pools.values())]

    def get_pools(self, context: Any, filters: dict[str, Any] | None = None) -> Any:
        # The REST API can pass only strings, so a dict here is from `show`, `explain` or `check`.
        if filters and isinstance(question := filters.get(rpc.INSPECT_FILTER), dict):
            return inspection.answer(self, context, question)
        pools = super().get_pools(context, filters)
        if configured.settings().observe_only:
            return pools
        shown = {state.backend_id: state.capabilities for state in self.merged(self.known_states())}
        return [
            pool | {"capabilities": shown.get(pool["name"], pool["capabilities"])} for pool in pools
        ]

    def merged(self, states: Iterable[Any]) -> list[Any]:
        """Each RBD backend's state as a `PoolView`, and the other drivers' states as they are."""
        states = list(states)
        with self._fault("merging the reports", "Cinder's own numbers are in use").contained():
            return self._views(states)
        return states

    def _views(self, states: list[Any]) -> list[Any]:
        locations = [capabilities.location_of(s.backend_id, s.capabilities.data) for s in states]
        found = [location for location in locations if location]
        standings = self.ledger.standings(found)
        self._note_expiry(standings)
        # Only a migration asks for this.
        by_pool = functools.cache(lambda: self.ledger.backends_by_pool(found))

        def sharing(location: Location) -> set[str]:
            return by_pool()[location.fsid, location.pool]

        return [
            PoolView(state, where, standings.get(where), sharing) if where else state
            for state, where in zip(states, locations, strict=True)
        ]

    def _note_expiry(self, standings: Mapping[Location, Standing | Expired]) -> None:
        if not self._expired and Expired not in map(type, standings.values()):
            return
        for location, standing in standings.items():
            if (is_expired := isinstance(standing, Expired)) != (location.backend in self._expired):
                self._expired ^= {location.backend}
                self._fault(f"the capacity report of {location.backend}").set(
                    "expired, or lacks its pool; run `capacity-reporter check`"
                    if is_expired
                    else None
                )


def _seconds_since(timestamp: datetime | None) -> float:
    if timestamp is None:
        return 0.0
    return (datetime.now(timezone.utc) - timestamp.replace(tzinfo=timezone.utc)).total_seconds()
