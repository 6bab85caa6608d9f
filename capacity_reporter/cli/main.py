"""Arguments, and errors as one line."""

import argparse
import contextlib
import gc
import importlib
import logging
import os
import signal
import sys
import textwrap
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from capacity_reporter import __version__
from capacity_reporter.cli import cloud_client, flags, rebalance_flags, stdout
from capacity_reporter.cli.output import complain, show_legends
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.fault import unexpected

_CONF = "--config-file /etc/cinder/cinder.conf"
_HELP_WIDTH = 78
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


class _ForOsloConfig(argparse.Action):
    """Keeps files and directories in one list, since their order decides which value wins."""

    def __call__(self, _parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        given = getattr(namespace, self.dest)
        setattr(namespace, self.dest, [*given, f"{self.option_strings[0]}={value}"])


def _add_file_flags(parser: argparse.ArgumentParser, dest: str) -> None:
    for flag, what in (
        ("--config-file", "a cinder.conf"),
        ("--config-dir", "a directory of cinder.conf files"),
    ):
        parser.add_argument(
            flag,
            dest=dest,
            default=[],
            action=_ForOsloConfig,
            metavar="PATH",
            help=f"{what}; may be repeated, as for cinder-volume",
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="capacity-reporter",
        description="Count what Ceph's RBD pools have provisioned, for Cinder's scheduler.",
        epilog="Exit status: 0 success, 1 failed or incomplete, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    # Under another name, or the command's own default would replace what came before it.
    _add_file_flags(parser, "earlier_config")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, text: str, example: str, formats: bool = True) -> Any:
        """Its module is `cli/NAME.py`, with `_` for `-`. `example` is what follows the name."""
        added = commands.add_parser(
            name,
            help=text,
            description=textwrap.fill(f"{text[0].upper()}{text[1:]}.", _HELP_WIDTH),
            epilog=f"example:\n  capacity-reporter {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        _add_file_flags(added, "config")
        if formats:
            added.add_argument(
                "-f",
                "--format",
                choices=("table", "json", "csv"),
                default="table",
                help="how to print the result; JSON and CSV are in bytes (default: table)",
            )
            added.add_argument(
                "--no-legend", action="store_true", help="leave out what a table's columns mean"
            )
            added.add_argument(
                "--debug", action="store_true", help="print the traceback of each error"
            )
        return added

    serve = command("serve", "report to the schedulers until stopped", _CONF, formats=False)
    serve.description += "\noslo.log's flags, such as --debug and --log-file, are accepted too."

    scan = command("scan", "count every RBD pool now; needs only Ceph", "--images --pool volumes")
    flags.add_source_flags(scan)
    scan.add_argument(
        "--pool",
        action="append",
        default=[],
        metavar="NAME",
        help="print only this pool; may be repeated",
    )
    cloud_client.add_login_flags(scan)
    instead = scan.add_mutually_exclusive_group()
    instead.add_argument("--images", action="store_true", help="list the images, largest first")
    instead.add_argument(
        "--by",
        choices=("project", "kind", "volume-type", "namespace"),
        help="add up the images in these groups; project and volume-type need a login",
    )
    instead.add_argument(
        "--project",
        metavar="ID_OR_NAME",
        help="list the images and snapshots that this project holds; this needs a login",
    )
    scan.add_argument(
        "--sort",
        choices=("size", "written"),
        help="what comes first in a list: the most provisioned (the default), or the most written",
    )
    scan.add_argument(
        "--ratio",
        type=flags.ratio,
        help="show what can still be provisioned up to this ratio (default: 1, with --size)",
    )
    scan.add_argument(
        "--size", type=flags.size, help="show how many more volumes of this size fit, such as 100G"
    )
    scan.add_argument(
        "--written", action="store_true", help="with --images or --by, also read written bytes"
    )
    scan.add_argument(
        "--limit",
        type=flags.whole_number(10**9),
        metavar="N",
        help="list only the first N images (default: 100 in a table, otherwise all)",
    )

    audit = command(
        "audit",
        "find orphaned images, missing images and wrong sizes; it only reads",
        f"--os-cloud admin {_CONF}",
    )
    flags.add_source_flags(audit)
    cloud_client.add_login_flags(audit)

    reclaim = command(
        "reclaim",
        "list what could be freed, with the commands that would free it; it only reads",
        f"--os-cloud admin {_CONF}",
    )
    reclaim.add_argument(
        "--pool",
        action="append",
        default=[],
        metavar="NAME",
        help="list only what is in this pool; may be repeated",
    )
    reclaim.add_argument(
        "--idle-days",
        type=flags.whole_number(36_500),
        metavar="N",
        help="list a detached volume once it has been unchanged for N days (default: 90)",
    )
    reclaim.add_argument(
        "--limit",
        type=flags.whole_number(10**9),
        metavar="N",
        help="list only the N largest findings (default: 50 in a table, otherwise all)",
    )
    flags.add_source_flags(reclaim)
    cloud_client.add_login_flags(reclaim)

    what_if = command(
        "what-if",
        "show each pool after a change; with none, after the worst losses of disks",
        "--without host3 --grow volumes=20T",
    )
    flags.add_source_flags(what_if)
    for flag, metavar, kind, text in (
        ("--without", "NAME", str, "lose this OSD (as osd.7), host or rack"),
        ("--add-host", "LIKE", str, "add a host with the same disks as this one, beside it"),
        ("--add-osd", "LIKE", str, "add an OSD like this one (as osd.7) to its host"),
        ("--write", "POOL=SIZE", flags.pool_and_size, "write this much more, before replication"),
        ("--grow", "POOL=SIZE", flags.pool_and_size, "provision this much more, as in vms=2T"),
        ("--quota", "POOL=SIZE", flags.pool_and_size, "set the pool's quota; 0 removes it"),
    ):
        help_ = f"{text}; may be repeated"
        what_if.add_argument(
            flag, action="append", default=[], type=kind, metavar=metavar, help=help_
        )

    forecast = command(
        "forecast",
        "say when the disks will be full, how many hosts to add, and which ratio is safe",
        "--from /var/lib/capacity-reporter --months 18",
    )
    flags.add_forecast_flags(forecast)
    cloud_client.add_login_flags(forecast)

    report = command(
        "report",
        "write one HTML page that leads with the verdict; a login and daily captures add to it",
        f"--output capacity.html --os-cloud admin {_CONF}",
    )
    report.add_argument(
        "-o", "--output", required=True, metavar="FILE", help="the file, or - for standard output"
    )
    flags.add_forecast_flags(report)
    cloud_client.add_login_flags(report)

    capture = command(
        "capture",
        "save all that the other commands read in one file, for their --from",
        f"--output cloud.json.gz --os-cloud admin {_CONF}",
    )
    capture.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="FILE",
        help="the file, a directory for one that is named by the time, or - for standard output",
    )
    flags.add_ceph_flags(capture)
    cloud_client.add_login_flags(capture)

    command("show", "show the running scheduler's numbers for each backend", _CONF)

    explain = command("explain", "show where a new volume would go, and why", f"--size 100 {_CONF}")
    explain.add_argument(
        "--size",
        type=flags.whole_number(2**31 - 1),
        required=True,
        metavar="GIB",
        help="the volume's size in GiB",
    )
    explain.add_argument(
        "--volume-type", metavar="NAME", help="its type's name or id (default: Cinder's default)"
    )
    explain.add_argument(
        "--availability-zone", metavar="ZONE", help="its zone (default: Cinder's default)"
    )

    rebalance = command(
        "rebalance",
        "plan which volumes to move to level the pools, and move them if asked",
        f"--os-cloud admin {_CONF}",
    )
    rebalance_flags.add(rebalance)

    command("check", "test the configuration, Ceph and its disks, the broker and the plugin", _CONF)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, unknown = parser.parse_known_args(argv)
    if arguments.version:
        print(__version__)
        return 0
    if arguments.command == "serve":
        arguments.config = [*arguments.config, *unknown]
    elif unknown or not arguments.command:
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}" if unknown else "give a command"
        )
    elif arguments.debug:
        # Ours alone, since other libraries' lines may hold a secret.
        logger = logging.getLogger("capacity_reporter")
        logger.setLevel(logging.DEBUG)
        logger.addHandler(logging.StreamHandler())
        logging.lastResort = None
    else:
        # The commands say what went wrong themselves.
        logging.disable()
    show_legends(not getattr(arguments, "no_legend", False))
    arguments.config = [*arguments.earlier_config, *arguments.config]
    module = importlib.import_module(f"{__package__}.{arguments.command.replace('-', '_')}")
    try:
        if arguments.command != "serve" and sys.stdout is sys.__stdout__:
            stdout.replace()
        status = int(module.run(arguments))
        print(end="", flush=True)
    except Exception as error:
        is_ours = isinstance(error, CapacityReporterError)
        if isinstance(error, BrokenPipeError) or (arguments.command == "serve" and not is_ours):
            raise
        if getattr(arguments, "debug", False):
            traceback.print_exc()
        shown = error if isinstance(error, CapacityReporterError) else unexpected(error)
        complain(shown)
        return shown.exit_status
    return status


def run() -> NoReturn:
    if not sys.warnoptions:
        # oslo imports eventlet wherever it is installed, with a page of deprecation notices.
        warnings.simplefilter("ignore")
    if "serve" not in sys.argv:
        # A large cloud's records stay to the end, and Python would visit them again and again.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        status = main()
        # `main` has said so if this cannot be written.
        with contextlib.suppress(CapacityReporterError):
            print(end="", flush=True)
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    # A thread may still be waiting inside librados, which does not survive the interpreter's exit.
    os._exit(status)
