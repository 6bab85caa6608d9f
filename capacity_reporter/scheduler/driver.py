"""`VirtualUsageScheduler`: Cinder's `FilterScheduler`, remembering what it has just placed."""

import contextlib
import gc
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any

from cinder import rpc as cinder_rpc
from cinder.scheduler import filter_scheduler, host_manager
from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.conf.logging import follow_cinder
from capacity_reporter.fault import Fault
from capacity_reporter.model.report import Sender
from capacity_reporter.scheduler.choice import Choice
from capacity_reporter.scheduler.host_manager import VirtualUsageHostManager
from capacity_reporter.scheduler.request import Properties

LOG = logging.getLogger(__name__)
# A request that hangs, in the database or in another filter, must not hold up the rest for ever.
_LOCK_WAIT_SECONDS = 10


class VirtualUsageScheduler(filter_scheduler.FilterScheduler):
    """Schedules as Cinder does, but one request at a time, and charges each to its pool.

    The next request, here or on another scheduler, so sees a volume before any report shows it.
    """

    host_manager: VirtualUsageHostManager

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        follow_cinder()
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
        self._waiting = Fault("waiting for the turn to choose", "Requests go on without waiting")
        self._lock = threading.Lock()
        self._turn_began_at = 0.0
        self._current = threading.local()
        # Reports set off Python's full collections. Each would stop the scheduler for over 100 ms,
        # only to visit the modules that Cinder has imported by now, which stay for good.
        gc.freeze()

    def _schedule(self, context: Any, request_spec: Any, filter_properties: Any = None) -> Any:
        # Cinder fills in the dict that it is given, and that is where the request is read from.
        properties = {} if filter_properties is None else filter_properties
        with self._choosing(context, properties) as choice:
            if choice.attempt > 1:
                choice.withdraw_last_attempt(request_spec)
            chosen = super()._schedule(context, request_spec, properties)
            if chosen:
                choice.record(chosen.obj)
        return chosen

    def backend_passes_filters(
        self, context: Any, backend: str, request_spec: Any, filter_properties: Any
    ) -> Any:
        properties = {} if filter_properties is None else filter_properties
        with self._choosing(context, properties) as choice:
            state = super().backend_passes_filters(context, backend, request_spec, properties)
            choice.record(state)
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
            choice.record(state)
        return state

    def _choose_top_backend(self, weighed_backends: list[Any], request_spec: Any) -> Any:
        if choice := getattr(self._current, "choice", None):
            choice.note_candidates([weighed.obj for weighed in weighed_backends])
        return super()._choose_top_backend(weighed_backends, request_spec)

    def _wait_for_turn(self) -> bool:
        """Wait for the lock, and say whether it was taken.

        A long queue that moves is worth the wait. Only a request that hangs is given up on.
        """
        while not self._lock.acquire(timeout=_LOCK_WAIT_SECONDS):
            if time.monotonic() - self._turn_began_at >= _LOCK_WAIT_SECONDS:
                return False
        self._turn_began_at = time.monotonic()
        return True

    @contextlib.contextmanager
    def _choosing(self, context: Any, properties: Properties) -> Iterator[Choice]:
        """Hold the lock while one request chooses, and then tell the other schedulers.

        `FilterScheduler` takes no lock, so a burst would all choose the same backend.
        """
        choice = Choice(self.host_manager, self.sender, self.recording, context, properties)
        locked = self._wait_for_turn()
        self._waiting.set(
            None
            if locked
            else f"another request has held it for {_LOCK_WAIT_SECONDS} s, so a burst may be "
            "placed unevenly; look for a slow database or filter"
        )
        self._current.choice = choice
        try:
            yield choice
        finally:
            self._current.choice = None
            if locked:
                self._lock.release()
            for message in choice.messages:
                with self._telling.contained():
                    rpc.cast(cinder_rpc.TRANSPORT, cfg.CONF.host, message)
