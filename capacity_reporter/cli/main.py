"""Arguments, and errors as one line."""

import argparse
import importlib
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from capacity_reporter.cli.output import complain
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.settings import Settings


class _ForOsloConfig(argparse.Action):
    """Keeps files and directories in one list, since their order decides which value wins."""

    def __call__(self, _parser: Any, namespace: Any, value: Any, option: str | None = None) -> None:
        namespace.config = [*namespace.config, f"{self.option_strings[0]}={value}"]


def _whole_number(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or len(text) > 20 or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from 1 to {most}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    files = argparse.ArgumentParser(add_help=False)
    for flag, what in (("--config-file", "a cinder.conf"), ("--config-dir", "a directory of them")):
        files.add_argument(
            flag,
            dest="config",
            default=[],
            action=_ForOsloConfig,
            metavar="PATH",
            help=f"{what}; may be repeated, as for cinder-volume",
        )
    shown = argparse.ArgumentParser(add_help=False, parents=[files])
    shown.add_argument("-f", "--format", choices=("table", "json", "csv"), default="table")

    parser = argparse.ArgumentParser(
        prog="capacity-reporter",
        description="Count what Ceph's RBD pools have promised, for Cinder's scheduler.",
        epilog="Exit status: 0 success, 1 failed or incomplete, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, text: str, parent: argparse.ArgumentParser = shown) -> Any:
        return commands.add_parser(name, help=text, description=text, parents=[parent])

    serve = command("serve", "report to the schedulers until stopped", files)
    serve.epilog = "oslo.log's flags, such as --debug and --log-file, are accepted too."
    scan = command("scan", "count every RBD pool now; needs only Ceph")
    scan.add_argument("--ceph-conf", metavar="FILE", help="default: where librados looks")
    scan.add_argument("--id", metavar="USER", help="the Ceph user, without 'client.'")
    scan.add_argument("--keyring", metavar="FILE", help="default: as the ceph.conf says")
    scan.add_argument(
        "--pool", action="append", default=[], metavar="NAME", help="print only this; repeatable"
    )
    scan.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"the longest wait for any one answer from Ceph (default: {Settings.ceph_timeout})",
    )
    scan.add_argument("--images", action="store_true", help="list the images, largest first")
    scan.add_argument(
        "--limit",
        type=_whole_number(10**9),
        metavar="N",
        help="list only the N largest images (default: 100 in a table, otherwise all)",
    )
    command("show", "what the running scheduler holds for each backend")
    explain = command("explain", "how the scheduler would rank the backends for a new volume")
    explain.add_argument("--size", type=_whole_number(2**31 - 1), required=True, metavar="GIB")
    command("check", "test the configuration, Ceph, the broker, the plugin and the reports")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    arguments, unknown = parser.parse_known_args(argv)
    if arguments.version:
        print(importlib.import_module("importlib.metadata").version("capacity-reporter"))
        return 0
    if arguments.command == "serve":
        arguments.config = [*arguments.config, *unknown]
    elif unknown or not arguments.command:
        parser.error(
            f"unrecognized arguments: {' '.join(unknown)}" if unknown else "give a command"
        )
    else:
        # The commands say what went wrong themselves.
        logging.disable()
    try:
        return int(importlib.import_module(f"{__package__}.{arguments.command}").run(arguments))
    except CapacityReporterError as error:
        complain(error)
        return error.exit_status


def run() -> NoReturn:
    if not sys.warnoptions:
        # oslo imports eventlet wherever it is installed, with a page of deprecation notices.
        warnings.simplefilter("ignore")
    try:
        status = main()
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    # A thread may still be waiting inside librados, which does not survive the interpreter's exit.
    os._exit(status)
