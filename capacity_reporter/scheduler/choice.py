"""What comes of one request's choice: a charge, a message to the peers, and a line in the log."""

import logging
from typing import Any

from capacity_reporter.fault import Fault
from capacity_reporter.model.report import Message, Placement, Sender
from capacity_reporter.placement import record
from capacity_reporter.scheduler import configured, rehearsal, weigher
from capacity_reporter.scheduler.host_manager import VirtualUsageHostManager
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Properties, Request
from capacity_reporter.text import GIB, printable

LOG = logging.getLogger(__name__)
_CAPACITY_FILTERS = ("CapacityFilter", "CapabilitiesFilter", "DriverFilter", "VirtualUsageFilter")


class Choice:
    """Follows one scheduling request, and records where its volume went and why.

    Nothing here raises: a fault goes to `recording`, and the request goes on.
    """

    def __init__(
        self,
        host_manager: VirtualUsageHostManager,
        sender: Sender,
        recording: Fault,
        context: Any,
        properties: Properties,
    ) -> None:
        self._host_manager, self._sender, self._recording = host_manager, sender, recording
        self._context, self._properties = context, properties
        retry = properties.get("retry")
        self.attempt = retry["num_attempts"] + 1 if retry else 1
        self.messages: list[Message] = []
        self._account = "the request named this backend"

    def withdraw_last_attempt(self, request_spec: Any) -> None:
        """Stop charging the volume to the backend on which its create has just failed."""
        with self._recording.contained():
            self._record(request_spec["volume_id"], location=None)

    def note_candidates(self, states: list[Any]) -> None:
        """Keep the scheduler's final order for the log, before the winner is charged."""
        with self._recording.contained():
            if configured.settings().observe_only:
                self._account = f"observe_only is set; {self._what_we_would_choose(states)}"
            else:
                self._account = _account_of(states)

    def _what_we_would_choose(self, states: list[Any]) -> str:
        # With hints, some filters ask the database or Nova, which must not happen twice.
        only = _CAPACITY_FILTERS if self._properties.get("scheduler_hints") else ()
        if not only and not self._properties["request_spec"].get("resource_backend"):
            # The true totals may let in a backend that Cinder's filters refused.
            states = self._host_manager.known_states()
        views = self._host_manager.merged(states)
        if order := rehearsal.rehearse(self._host_manager, views, self._properties, only).order:
            return f"the plugin would have chosen {order[0].backend_id}; {_account_of(order)}"
        return "with the plugin's numbers, the filters would have refused every backend"

    def record(self, state: Any) -> None:
        """Charge the request to the backend that was chosen, and log the choice.

        The message for the other schedulers is left in `messages`, for the driver to cast.
        """
        with self._recording.contained():
            request = Request.read(self._properties)
            if configured.settings().observe_only:
                views = self._host_manager.merged(self._host_manager.known_states())
                state = next((v for v in views if v.backend_id == state.backend_id), state)
            is_rbd = isinstance(state, PoolView)
            if is_rbd and request.added_bytes(state) > 0:
                self._record(
                    request.volume_id,
                    location=state.location,
                    from_bytes=request.from_bytes,
                    to_bytes=request.to_bytes,
                    may_change_id=request.source is not None or request.is_group,
                    is_group=request.is_group,
                )
            if request.to_bytes and (request.source or "") != state.backend_id:
                self._log(request, state.backend_id)

    def _log(self, request: Request, backend: str) -> None:
        spec = self._properties["request_spec"]
        LOG.info(
            "Placed %s %s (%d GiB) on %s: %s",
            "group" if request.is_group else "volume",
            spec.get("volume_id") or request.volume_id,
            request.to_bytes // GIB,
            printable(backend),
            printable(self._account),
        )

    def _record(self, volume_id: str, **fields: Any) -> None:
        placement = Placement(volume_id, self._context.request_id, self.attempt, **fields)
        message = self._sender.message(placement=placement)
        self._host_manager.ledger.receive(message)
        self.messages.append(message)


def _account_of(order: list[Any]) -> str:
    return record.describe([state.backend_id for state in order], weigher.last_ranking(order))
