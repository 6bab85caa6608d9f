"""The periodic tasks: keep `last_capabilities` current, and cast it to the schedulers."""

import gc
import logging
import time
from collections.abc import Callable

from oslo_config import cfg
from oslo_service import periodic_task

from capacity_reporter.fault import Fault
from capacity_reporter.model.report import Message, Report, Sender
from capacity_reporter.service.outbox import Outbox
from capacity_reporter.service.schedulers import Schedulers
from capacity_reporter.watch.job import Job, Runner
from capacity_reporter.watch.watcher import Watcher

LOG = logging.getLogger(__name__)
# Short enough that a scheduler which has just started need not ask for a report.
PUBLISH_INTERVAL = 5
_CAST_SECONDS = 15


class ReporterManager(periodic_task.PeriodicTasks):
    """Keeps the latest reports, and casts them to the schedulers.

    oslo runs periodic tasks one after another, so these only start work and collect it.
    """

    def __init__(
        self, conf: cfg.ConfigOpts, watcher: Watcher, cast: Callable[[Message], None]
    ) -> None:
        super().__init__(conf)
        self.watcher = watcher
        self.sender = Sender()
        self.publisher = Job("publishing to the schedulers", Runner())
        # By cluster fsid.
        self.last_capabilities: dict[str, Report] = {}
        self.published_at: float | None = None
        self.polled_at = time.monotonic()
        # For the metrics. The service asks them.
        self.schedulers = Schedulers()
        self._cast = cast
        self._outbox = Outbox()
        self._hung: list[Job] = []
        self._last_sent: dict[str, Report] = {}

    @periodic_task.periodic_task(spacing=1, run_immediately=True)
    def _report_driver_status(self, _context: object) -> None:
        self.watcher.poll()
        self.last_capabilities = self.watcher.reports()
        self.polled_at = time.monotonic()

    @periodic_task.periodic_task(spacing=1, run_immediately=True)
    def _publish_service_capabilities(self, _context: object) -> None:
        # Reports compare without their times. One cast at a time means that a broker's outage
        # builds no backlog.
        self._abandon_hung_cast()
        changed = self.last_capabilities != self._last_sent
        if self.last_capabilities and self.publisher.is_due(0 if changed else PUBLISH_INTERVAL):
            self._last_sent = self.last_capabilities
            self.publisher.start(self._publish)

    def _abandon_hung_cast(self) -> None:
        """oslo.messaging has no timeout for a cast. The next one takes another connection."""
        self._hung = [job for job in self._hung if job.running]
        # Doubling keeps the threads few, however long the broker hangs.
        limit = _CAST_SECONDS * 2 ** len(self._hung)
        if self.publisher.seconds_in_step > limit:
            hung, self.publisher = self.publisher, Job(self.publisher.fault.subject, Runner())
            self._hung.append(hung)
            # If the old cast ever ends, that says nothing of how publishing is going by then.
            self.publisher.fault, hung.fault = hung.fault, Fault("a report that was given up")
            self.publisher.fault.set(
                f"the broker took no report in {limit} s; check it for a memory or disk alarm"
            )

    def _publish(self) -> None:
        """A cluster whose report cannot be sent holds up no other. Its error is raised last."""
        errors = []
        for report in self.last_capabilities.values():
            try:
                for part in self._outbox.parts(report):
                    self._cast(self.sender.message(report=part))
            except Exception as error:
                errors.append(error)
                continue
            if self.published_at is None:
                LOG.info("Published the first report")
            self.published_at = time.monotonic()
        if errors:
            raise errors.pop(0)
        if self.publisher.fault:
            # The driver leaves a lost connection, socket and all, in a reference cycle. A quiet
            # service makes too little garbage for Python to go looking for it.
            gc.collect()
