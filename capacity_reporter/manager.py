"""The periodic tasks: keep `last_capabilities` current, and cast it to the schedulers."""

import logging
import time
from collections.abc import Callable

from oslo_config import cfg
from oslo_service import periodic_task

from capacity_reporter.report import Message, Report, Sender
from capacity_reporter.watch.job import Job, Runner
from capacity_reporter.watch.watcher import Watcher

LOG = logging.getLogger(__name__)
# Short enough that a scheduler which has just started need not ask for a report.
PUBLISH_INTERVAL = 5


class ReporterManager(periodic_task.PeriodicTasks):
    """oslo runs periodic tasks one after another, so these only start work and collect it."""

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
        self._cast = cast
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
        changed = self.last_capabilities != self._last_sent
        if self.last_capabilities and self.publisher.is_due(0 if changed else PUBLISH_INTERVAL):
            self._last_sent = self.last_capabilities
            self.publisher.start(self._publish)

    def _publish(self) -> None:
        for report in self.last_capabilities.values():
            self._cast(self.sender.message(report=report))
        if self.published_at is None:
            LOG.info("Published the first report")
        self.published_at = time.monotonic()
