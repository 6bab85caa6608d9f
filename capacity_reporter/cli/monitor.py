"""`capacity-reporter monitor`."""

import argparse
import logging
import signal
import threading
from pathlib import Path

from capacity_reporter.cli import flags
from capacity_reporter.cli.source import access_of
from capacity_reporter.monitor import port
from capacity_reporter.monitor.loop import Monitor
from capacity_reporter.monitor.state import PAGE, StateDirectory
from capacity_reporter.views.forecast.cluster import Options

LOG = logging.getLogger("capacity_reporter.monitor")


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--state-dir",
        required=True,
        type=Path,
        metavar="PATH",
        help=f"where it keeps a capture of each day, and the page {PAGE}",
    )
    command.add_argument(
        "--interval",
        type=flags.whole_number(86_400),
        default=300,
        metavar="SECONDS",
        help="from the start of one survey to the next (default: %(default)s)",
    )
    command.add_argument("--host", default="127.0.0.1", help="to listen on (default: %(default)s)")
    command.add_argument(
        "--port", type=flags.whole_number(65_535), default=9843, help="(default: %(default)s)"
    )
    command.add_argument("--debug", action="store_true", help="log more")
    flags.add_fill_flag(command)
    flags.add_ceph_flags(command)
    flags.add_login_flags(command)


def run(arguments: argparse.Namespace) -> int:
    if not arguments.debug:
        _log_only_the_monitor()
    stopping, access = threading.Event(), access_of(arguments)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    # A wrong configuration ends it now. A server that is down does not.
    access.check()
    monitor = Monitor(access, StateDirectory(arguments.state_dir), Options(fill=arguments.fill))
    port.serve(monitor, arguments.interval, arguments.host, arguments.port)
    owners = "" if access.has_login else ", with no login to OpenStack and so with no owners"
    LOG.info("Surveying every %s s%s", arguments.interval, owners)
    # A survey may be waiting inside librados, where no signal is handled. It need not end first.
    threading.Thread(target=monitor.run, args=(arguments.interval, stopping), daemon=True).start()
    stopping.wait()
    return 0


def _log_only_the_monitor() -> None:
    """Each walk would log its faults anew, and other libraries' lines may hold a secret."""
    logging.getLogger().addHandler(logging.NullHandler())
    LOG.addHandler(handler := logging.StreamHandler())
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    LOG.setLevel(logging.INFO)
