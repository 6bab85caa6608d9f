"""The life of the `serve` process: a parent with a watchdog, and one worker."""

import logging
import multiprocessing
import threading
import time
from collections.abc import Callable, Sequence

import cotyledon
from oslo_config import cfg
from oslo_service import service

from capacity_reporter import rpc
from capacity_reporter.fault import Fault
from capacity_reporter.service import metrics
from capacity_reporter.service.manager import ReporterManager
from capacity_reporter.service.ping import PingEndpoint, answer_pings
from capacity_reporter.service.throttle import ThrottleWatch
from capacity_reporter.service.watchdog import Watchdog
from capacity_reporter.settings import Backend, Settings
from capacity_reporter.watch.job import Job, Runner
from capacity_reporter.watch.watcher import Watcher

LOG = logging.getLogger(__name__)
_DRAIN_SECONDS = 3
_RETRY_INTERVAL = 5
_ASKING_INTERVAL, _ASKING_RETRY_INTERVAL = 60, 20


class ReporterService(service.ServiceBase):
    """Runs the reporter's periodic tasks and listeners until it is stopped.

    It is made in the parent and run in a forked worker, so nothing connects before `wait`.
    """

    def __init__(
        self, conf: cfg.ConfigOpts, settings: Settings, backends: Sequence[Backend]
    ) -> None:
        self._conf, self._settings, self._backends = conf, settings, backends
        self._watcher = Watcher(settings, backends, tests_itself=True)
        self._transport = rpc.make_transport(conf)
        self._stopping = threading.Event()
        self.watchdog = Watchdog(settings.watchdog_timeout)

    def start(self) -> None:
        self.watchdog.note_progress(time.monotonic())
        LOG.info("Reporting on %s", ", ".join(backend.name for backend in self._backends))

    def wait(self) -> None:
        host = self._conf.host
        manager = ReporterManager(self._conf, self._watcher, rpc.Caster(self._conf, host))
        endpoint = PingEndpoint(host, lambda: manager.publisher.fault.error)
        listeners = {"answering `check`": lambda: answer_pings(self._transport, endpoint)}
        if port := self._settings.metrics_port:
            listeners["metrics"] = lambda: metrics.serve(manager, self._settings.metrics_host, port)
        jobs = {Job(subject, Runner()): listen for subject, listen in listeners.items()}
        for job, listen in jobs.items():
            job.start(listen)
        # Only metrics depend on it, so a failure is not logged.
        asking = Job("", Runner(), fault=Fault("asking a scheduler", is_logged=False))
        throttle, idle_seconds = ThrottleWatch(), 0.0
        while not self._stopping.wait(idle_seconds):
            idle_seconds = manager.run_periodic_tasks(None)
            self.watchdog.note_progress(self._watcher.last_progress_at())
            throttle.observe(self._watcher.lateness())
            interval = _ASKING_RETRY_INTERVAL if asking.fault else _ASKING_INTERVAL
            if port and manager.published_at and asking.is_due(interval):
                asking.start(lambda: self._ask_a_scheduler(manager))
            for job, listen in jobs.items():
                # During an upgrade, the old reporter still holds the metrics port.
                if job.fault and job.is_due(_RETRY_INTERVAL):
                    job.start(listen)

    def _ask_a_scheduler(self, manager: ReporterManager) -> None:
        answer = None
        try:
            answer = rpc.ask_plugin(self._transport, _RETRY_INTERVAL)
        finally:
            manager.schedulers.note(answer, {backend.name for backend in self._backends})

    def stop(self) -> None:
        self._stopping.set()
        self._watcher.stop(_DRAIN_SECONDS)

    def reset(self) -> None:
        """Nothing to do: on SIGHUP the parent replaces the worker."""


def run(
    conf: cfg.ConfigOpts,
    reporter: ReporterService,
    reload: Callable[[], ReporterService | None],
) -> int:
    """On SIGHUP, `reload` gives the service that takes over, or None to keep the running one.

    This uses cotyledon itself. oslo.service's launcher needs eventlet before 4.2, and one call to
    librados would stop every green thread.
    """
    watchdog = reporter.watchdog
    generation = multiprocessing.RawValue("q", 0)

    class Worker(cotyledon.Service):
        name = "capacity-reporter"

        def __init__(self, worker_id: int) -> None:
            super().__init__(worker_id)
            self._generation = generation.value

        def run(self) -> None:
            reporter.start()
            reporter.wait()

        def terminate(self) -> None:
            reporter.stop()

        def reload(self) -> None:
            if generation.value != self._generation:
                super().reload()

    def on_reload() -> None:
        nonlocal reporter
        if successor := reload():
            watchdog.timeout = successor.watchdog.timeout
            reporter, successor.watchdog = successor, watchdog
            generation.value += 1

    # The worker inherits the service, and the memory that it shares with the watchdog.
    multiprocessing.set_start_method("fork", force=True)
    manager = cotyledon.ServiceManager()
    manager.register_hooks(on_reload=on_reload)
    manager.add(Worker)
    watchdog.start()
    manager.run()
    return 0
