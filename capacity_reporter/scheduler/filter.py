"""`VirtualUsageFilter`."""

import logging
from typing import Any

from cinder.scheduler import filters

from capacity_reporter.fault import Fault
from capacity_reporter.placement.standing import Standing
from capacity_reporter.scheduler import configured
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Properties, Request
from capacity_reporter.text import printable

LOG = logging.getLogger(__name__)
_FAULT = Fault("filtering by virtual usage", meanwhile="VirtualUsageFilter passes every backend")


def refusal(state: Any, request: Request) -> str | None:
    """Say why the filter would refuse this backend, or return None if it passes."""
    if isinstance(state, PoolView) and isinstance(state.standing, Standing):
        # A volume that is being extended has nowhere else to go.
        if_nearly_full = configured.settings().refuse_nearly_full and not request.from_bytes
        return state.standing.refusal(request.added_bytes(state), state.ratio_limit, if_nearly_full)
    return None


class VirtualUsageFilter(filters.BaseBackendFilter):
    """Refuses a pool that is full, or that the request would take past its allowed ratio.

    With `refuse_nearly_full`, it also refuses a new volume on a pool that is nearly full.
    """

    # Cinder makes a filter for each request.
    _request: Request | None = None

    def backend_passes(self, backend_state: Any, filter_properties: Properties) -> bool:
        reason = None
        with _FAULT.contained():
            self._request = self._request or Request.read(filter_properties)
            reason = refusal(backend_state, self._request)
        if reason:
            LOG.info("Refusing %s: %s", backend_state.backend_id, printable(reason))
        return reason is None
