"""Logging in to OpenStack, for the commands that take `add_login_flags`."""

import argparse
from typing import TYPE_CHECKING

from capacity_reporter.cli._source import access_of

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def add_login_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument_group("logging in to OpenStack, as an admin").add_argument(
        "--os-cloud",
        metavar="NAME",
        help="a cloud in clouds.yaml (default: OS_CLOUD, or the other OS_* variables)",
    )


def has_login(arguments: argparse.Namespace) -> bool:
    """Whether the user gave one, for a command that can also do without."""
    return access_of(arguments).has_login


def log_in(arguments: argparse.Namespace) -> "Cinder":
    """Kept for programs that call it. The commands use `_source`."""
    return access_of(arguments).log_in()


def name_template(arguments: argparse.Namespace) -> str:
    """Kept for programs that call it. A survey has it in its `configuration`."""
    return access_of(arguments).name_template()
