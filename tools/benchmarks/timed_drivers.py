"""Both volume drivers, each with a green thread that writes down how late its timer is."""

import threading
import time
from pathlib import Path

from cinder.volume.drivers import rbd
from oslo_config import cfg

from capacity_reporter_rbd.cinder_driver import VirtualUsageRBDDriver

_TICK_SECONDS = 0.01


def _tick() -> None:
    with Path(cfg.CONF.state_path, "lateness").open("w", buffering=1) as log:
        while True:
            due = time.monotonic() + _TICK_SECONDS
            time.sleep(_TICK_SECONDS)
            print(due, time.monotonic() - due, file=log)


class Stock(rbd.RBDDriver):  # type: ignore[misc]
    def check_for_setup_error(self) -> None:
        super().check_for_setup_error()
        threading.Thread(target=_tick, daemon=True).start()


class Ours(Stock, VirtualUsageRBDDriver):
    pass
