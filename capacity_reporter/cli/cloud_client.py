"""Logging in to OpenStack, for the commands that take `add_login_flags`."""

import argparse


def add_login_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument_group("logging in to OpenStack, as an admin").add_argument(
        "--os-cloud",
        metavar="NAME",
        help="a cloud in clouds.yaml (default: OS_CLOUD, or the other OS_* variables)",
    )
