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
from capacity_reporter.cli import stdout
from capacity_reporter.cli.output import complain, show_legends
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.fault import unexpected

_CONF = "--config-file /etc/cinder/cinder.conf"
# What each does, and an example. Its module is `cli/NAME.py`, with `_` for `-`.
_COMMANDS = {
    "serve": ("report to the schedulers until stopped", _CONF),
    "scan": ("count every RBD pool now; needs only Ceph", "--images --pool volumes"),
    "audit": (
        "find orphaned images, missing images and wrong sizes; it only reads",
        f"--os-cloud admin {_CONF}",
    ),
    "reclaim": (
        "list what could be freed, with the commands that would free it; it only reads",
        f"--os-cloud admin {_CONF}",
    ),
    "top": (
        "list the RBD images or the projects that grow fastest, and how long the disks have",
        f"--for 60 --os-cloud admin {_CONF}",
    ),
    "what-if": (
        "show each pool after a change; with none, after the worst losses of disks",
        "--without host3 --grow volumes=20T",
    ),
    "forecast": (
        "say when the disks will be full, what to buy, and which ratio is safe",
        "--from /var/lib/capacity-reporter --months 18",
    ),
    "report": (
        "say how the disks stand and what to do about it, in the terminal or as one HTML page",
        f"--os-cloud admin {_CONF}",
    ),
    "capture": (
        "save all that the other commands read in one file, for their --from",
        f"--output cloud.json.gz --os-cloud admin {_CONF}",
    ),
    "monitor": (
        "survey the cloud until stopped, serve the verdict as metrics, and keep a daily capture",
        f"--state-dir /var/lib/capacity-reporter --os-cloud admin {_CONF}",
    ),
    "show": ("show the running scheduler's numbers for each backend", _CONF),
    "explain": ("show where a new volume would go, and why", f"--size 100 {_CONF}"),
    "rebalance": (
        "plan which volumes to move to level the pools, and move them if asked",
        f"--os-cloud admin {_CONF}",
    ),
    "check": ("test the configuration, Ceph and its disks, the broker and the plugin", _CONF),
}
_HELP_WIDTH = 78
# More than a cloud of 100,000 volumes has.
_OBJECTS_BETWEEN_COLLECTIONS = 3_000_000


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


class _Command(argparse.ArgumentParser):
    """Imports its module, which adds the flags, only if it is the one that was asked for."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if not self.get_default("run"):
            name = self.prog.split()[-1].replace("-", "_")
            module = importlib.import_module(f"{__package__}.{name}")
            self.set_defaults(run=module.run)
            if hasattr(module, "add_flags"):
                module.add_flags(self)
        return super().parse_known_args(args, namespace)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="capacity-reporter",
        description="Count what Ceph's RBD pools have provisioned, for Cinder's scheduler.",
        epilog="Exit status: 0 success, 1 failed or incomplete, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    # Under another name, or the command's own default would replace what came before it.
    _add_file_flags(parser, "earlier_config")
    # For the commands that lack these flags.
    parser.set_defaults(capture=None, os_cloud=None, debug=False, no_legend=False)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=_Command)
    for name, (text, example) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=text,
            description=textwrap.fill(f"{text[0].upper()}{text[1:]}.", _HELP_WIDTH),
            epilog=f"example:\n  capacity-reporter {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        _add_file_flags(command, "config")
        if name not in ("serve", "monitor"):
            _add_output_flags(command)
    return parser


def _add_output_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-f",
        "--format",
        choices=("table", "json", "csv"),
        default="table",
        help="how to print the result; JSON and CSV are in bytes (default: table)",
    )
    command.add_argument(
        "--no-legend", action="store_true", help="leave out what a table's columns mean"
    )
    command.add_argument("--debug", action="store_true", help="print the traceback of each error")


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
    elif arguments.command != "monitor":
        # The commands say what went wrong themselves.
        logging.disable()
    show_legends(not arguments.no_legend)
    arguments.config = [*arguments.earlier_config, *arguments.config]
    try:
        if arguments.command != "serve" and sys.stdout is sys.__stdout__:
            stdout.replace()
        status = int(arguments.run(arguments))
        print(end="", flush=True)
    except Exception as error:
        is_ours = isinstance(error, CapacityReporterError)
        if isinstance(error, BrokenPipeError) or (arguments.command == "serve" and not is_ours):
            raise
        if arguments.debug:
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
