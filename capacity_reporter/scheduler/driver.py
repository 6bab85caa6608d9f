"""`VirtualUsageScheduler`: Cinder's `FilterScheduler`, remembering what it has just placed."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from typing import Any

from cinder import rpc as cinder_rpc
from cinder.scheduler import filter_scheduler, host_manager
from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.fault import Fault
from capacity_reporter.report import Message, Placement, Sender
from capacity_reporter.scheduler.host_manager import VirtualUsageHostManager
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Properties, Request

LOG = logging.getLogger(__name__)
# A request that hangs, in the database or in another filter, must not hold up the rest for ever.
_LOCK_WAIT_SECONDS = 10


class _Choice:
    """One request's turn to choose, and the placements that come of it."""

    def __init__(self, scheduler: "VirtualUsageScheduler", context: Any, retry: Any) -> None:
        self._scheduler = scheduler
        self._context = context
        self.attempt = retry["num_attempts"] + 1 if retry else 1
        self.messages: list[Message] = []

    def withdraw_last_attempt(self, request_spec: Any) -> None:
        with self._scheduler.recording.contained():
            self._record(request_spec["volume_id"], location=None)

    def record(self, state: Any, filter_properties: Properties) -> None:
        with self._scheduler.recording.contained():
            request = Request.read(filter_properties)
            if isinstance(state, PoolView) and request.added_bytes(state) > 0:
                self._record(
                    request.volume_id,
                    location=state.location,
                    from_bytes=request.from_bytes,
                    to_bytes=request.to_bytes,
                    may_change_id=request.source is not None,
                )

    def _record(self, volume_id: str, **fields: Any) -> None:
        placement = Placement(volume_id, self._context.request_id, self.attempt, **fields)
        message = self._scheduler.sender.message(placement=placement)
        self._scheduler.host_manager.ledger.receive(message)
        self.messages.append(message)


class VirtualUsageScheduler(filter_scheduler.FilterScheduler):
    host_manager: VirtualUsageHostManager

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        configured = type(self.host_manager)
        if not issubclass(configured, VirtualUsageHostManager):
            if configured is not host_manager.HostManager:
                LOG.warning(
                    "scheduler_host_manager is ignored; make %s a subclass of "
                    "VirtualUsageHostManager to keep it",
                    configured.__name__,
                )
            self.host_manager = VirtualUsageHostManager()
        self.sender = Sender()
        self.recording = Fault("recording a placement")
        self._telling = Fault("telling the other schedulers of a placement")
        self._lock = threading.Lock()

    def _schedule(self, context: Any, request_spec: Any, filter_properties: Any = None) -> Any:
        # Cinder fills in the dict that it is given, and that is where the request is read from.
        properties = {} if filter_properties is None else filter_properties
        with self._choosing(context, properties) as choice:
            if choice.attempt > 1:
                choice.withdraw_last_attempt(request_spec)
            chosen = super()._schedule(context, request_spec, properties)
            if chosen:
                choice.record(chosen.obj, properties)
        return chosen

    def backend_passes_filters(
        self, context: Any, backend: str, request_spec: Any, filter_properties: Any
    ) -> Any:
        properties = {} if filter_properties is None else filter_properties
        with self._choosing(context, properties) as choice:
            state = super().backend_passes_filters(context, backend, request_spec, properties)
            choice.record(state, properties)
        return state

    def find_retype_backend(
        self,
        context: Any,
        request_spec: Any,
        filter_properties: Any = None,
        migration_policy: str = "never",
    ) -> Any:
        # Not empty, or Cinder would fill in a dict of its own instead.
        properties = filter_properties or {"request_spec": request_spec}
        with self._choosing(context, properties) as choice:
            state = super().find_retype_backend(context, request_spec, properties, migration_policy)
            choice.record(state, properties)
        return state

    @contextlib.contextmanager
    def _choosing(self, context: Any, filter_properties: Properties) -> Iterator[_Choice]:
        """`FilterScheduler` takes no lock, so a burst would all choose the same backend."""
        choice = _Choice(self, context, filter_properties.get("retry"))
        locked = self._lock.acquire(timeout=_LOCK_WAIT_SECONDS)
        try:
            yield choice
        finally:
            if locked:
                self._lock.release()
            for message in choice.messages:
                with self._telling.contained():
                    rpc.cast(cinder_rpc.TRANSPORT, cfg.CONF.host, message)
