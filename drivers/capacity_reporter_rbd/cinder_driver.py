"""The reporter inside cinder-volume, for clouds that cannot add a service."""

import threading
import time
from collections.abc import Callable
from typing import Any

from cinder.volume.drivers import rbd
from oslo_config import cfg
from oslo_utils import eventletutils

from capacity_reporter import rpc
from capacity_reporter.conf import backends, logging, options
from capacity_reporter.fault import Fault
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Standing
from capacity_reporter.service.manager import ReporterManager
from capacity_reporter.settings import Backend, Login
from capacity_reporter.watch.job import Offload, Runner, call_directly
from capacity_reporter.watch.pace import Paced
from capacity_reporter.watch.watcher import Watcher

# Volume operations need eventlet's 20 native threads too, even while many pools hang.
_NATIVE_THREADS = 4
# A walk at full speed competes with volume operations for the interpreter and the OSDs.
_CORE_SHARE = 0.1
_MEANWHILE = "The stock driver's numbers are reported"


def _offload() -> Offload:
    """Choose how calls to librados are run: directly, or under eventlet on native threads.

    There, one blocking call would stop every green thread.
    """
    if not eventletutils.is_monkey_patched("thread"):
        return call_directly
    from eventlet import tpool

    turns = threading.Semaphore(_NATIVE_THREADS)

    def on_native_thread(function: Callable[[], Any]) -> Any:
        with turns:
            return tpool.execute(function)

    return on_native_thread


class VirtualUsageRBDDriver(rbd.RBDDriver):
    """`RBDDriver`, reporting Ceph's true total from an inventory kept in the background."""

    _stats: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reporter: tuple[ReporterManager, Ledger] | None = None
        self._reporting = Fault("reporting virtual usage", _MEANWHILE)

    def check_for_setup_error(self) -> None:
        # This runs in the backend's own process, after the fork, and again if it fails.
        super().check_for_setup_error()
        if self._reporter is None:
            with Fault("starting to count the images", _MEANWHILE).contained():
                self._start_reporter()

    def _start_reporter(self) -> None:
        logging.follow_cinder()
        settings = options.read_settings(cfg.CONF)
        own = self.configuration
        backend = Backend(
            name=self.cluster_name or self.host,
            login=Login(own.rbd_ceph_conf, own.rbd_user, own.rbd_cluster_name),
            pool=own.rbd_pool,
            dynamic_total=own.report_dynamic_total_capacity,
            replication_targets=backends.replication_logins(
                own.safe_get("replication_device") or (), own.rbd_user
            ),
        )
        runner = Runner(Paced(_offload(), _CORE_SHARE))
        watcher = Watcher(settings, [backend], runner=runner, tests_itself=True)
        # The plugin needs the whole report to charge pending placements. Others ignore it.
        manager = ReporterManager(cfg.CONF, watcher, rpc.Caster(cfg.CONF, self.host))
        self._reporter = manager, Ledger(settings)

        def run_periodic_tasks() -> None:
            while True:
                time.sleep(manager.run_periodic_tasks(None))

        threading.Thread(target=run_periodic_tasks, name="capacity-reporter", daemon=True).start()

    def _get_usage_info(self) -> None:
        """The slow count is never made, whatever `rbd_exclusive_cinder_pool` says."""

    def _update_volume_stats(self) -> None:
        super()._update_volume_stats()
        self._stats.pop("provisioned_capacity_gb", None)
        with self._reporting.contained():
            if standing := self._standing():
                self._stats |= capabilities.measured(standing)

    def _standing(self) -> Standing | None:
        """None until the first walk ends, and once its numbers have expired."""
        location = capabilities.location_of(self.cluster_name or self.host, self._stats)
        if self._reporter is None or location is None:
            return None
        manager, ledger = self._reporter
        for report in manager.last_capabilities.values():
            ledger.receive(manager.sender.message(report=report))
        standing = ledger.standings([location]).get(location)
        return standing if isinstance(standing, Standing) else None
