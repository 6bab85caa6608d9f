"""Receives reports and peers' placements, and merges them into Cinder's view of each pool."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timezone
from typing import Any

from cinder.scheduler import host_manager
from oslo_config import cfg

from capacity_reporter import report, rpc
from capacity_reporter.conf import options
from capacity_reporter.fault import Fault
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Expired
from capacity_reporter.scheduler import inspection
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.settings import Settings


class VirtualUsageHostManager(host_manager.HostManager):
    def __init__(self) -> None:
        settings = Settings()
        with Fault("the scheduler goes on with the defaults of [capacity_reporter]").contained():
            settings = options.read_settings(cfg.CONF)
        self.ledger = Ledger(settings)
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

    def get_all_backend_states(self, context: Any) -> Iterable[Any]:
        return self.merged(super().get_all_backend_states(context))

    def get_pools(self, context: Any, filters: dict[str, Any] | None = None) -> Any:
        # The REST API can pass only strings, so a dict here is from `show`, `explain` or `check`.
        if filters and isinstance(question := filters.get(rpc.INSPECT_FILTER), dict):
            states = self.get_all_backend_states(context)
            return inspection.answer(states, self.ledger, question)
        pools = super().get_pools(context, filters)
        backends = list(self.backend_state_map.values())
        states = [pool for backend in backends for pool in list(backend.pools.values())]
        shown = {state.backend_id: state.capabilities for state in self.merged(states)}
        return [
            pool | {"capabilities": shown.get(pool["name"], pool["capabilities"])} for pool in pools
        ]

    def merged(self, states: Iterable[Any]) -> list[Any]:
        """Each RBD backend's state as a `PoolView`, and the other drivers' states as they are."""
        states = list(states)
        with self._fault("Cinder's own numbers are in use, as merging the reports").contained():
            return self._views(states)
        return states

    def _views(self, states: list[Any]) -> list[Any]:
        locations = [capabilities.location_of(s.backend_id, s.capabilities) for s in states]
        standings = self.ledger.standings(filter(None, locations))
        backends_on_pool: dict[tuple[str, str], set[str]] = defaultdict(set)
        views = []
        for state, location in zip(states, locations, strict=True):
            if location is None:
                views.append(state)
                continue
            standing = standings.get(location)
            self._fault(f"the capacity report of {location.backend}").set(
                "expired, or lacks its pool, so Cinder's own numbers are in use; run "
                "`capacity-reporter check`"
                if isinstance(standing, Expired)
                else None
            )
            sharing = backends_on_pool[location.fsid, location.pool]
            sharing |= {location.backend, *self.ledger.backends_on_pool(location)}
            views.append(PoolView(state, location, standing, sharing))
        return views


def _seconds_since(timestamp: datetime | None) -> float:
    if timestamp is None:
        return 0.0
    return (datetime.now(timezone.utc) - timestamp.replace(tzinfo=timezone.utc)).total_seconds()
