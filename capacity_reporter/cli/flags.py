"""Flags and value types that several commands share."""

import argparse
import math
import os
import re
from collections.abc import Callable
from datetime import timedelta
from fractions import Fraction

from capacity_reporter.settings import Settings

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) *(?:([KMGTP])i?B?|B)", re.IGNORECASE | re.ASCII)
# A bare `m` might mean months.
_AGE = re.compile(r"(\d{1,6}(?:\.\d+)?) *(w|weeks?|d|days?|h|hours?|min|minutes?)", re.I | re.ASCII)
_UNITS_OF_AGE = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes"}
_MAX_SIZE_BYTES = 2**63 - 1
_MAX_RATIO = 1_000_000
_LEAST_PART = 0.001


def whole_number(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or len(text) > 20 or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a whole number from 1 to {most}")
        return int(text)

    return parse


def size(text: str) -> int:
    """Bytes, from `2T`, `5Ti`, `1.5 TiB` or `2TB`. Every unit is binary, as it is to Ceph."""
    if text.strip() == "0":
        return 0
    # A bare number is refused, since it means GiB to Cinder, MiB to rbd and bytes to ceph.
    if found := _SIZE.fullmatch(text.strip()):
        power = " KMGTP".index((found[2] or " ").upper())
        if (size_bytes := round(Fraction(found[1]) * 1024**power)) <= _MAX_SIZE_BYTES:
            return int(size_bytes)
    raise argparse.ArgumentTypeError("give a size below 8192P with its unit, such as 500G or 1.5T")


def pool_and_size(text: str) -> tuple[str, int]:
    pool, _, amount = text.rpartition("=")
    if not pool:
        raise argparse.ArgumentTypeError("give a pool and a size, as in volumes=2T")
    return pool, size(amount)


def host_and_path(text: str) -> tuple[str, str]:
    host, _, path = text.partition("=")
    if not host.strip() or not path:
        raise argparse.ArgumentTypeError("give a host and its file, as in node2=node2.conf")
    return host.strip().partition("@")[0], os.path.expanduser(path)


def ratio(text: str) -> float:
    """From `1.5`, or `1.5x` as the tables print it."""
    try:
        value = float(text.strip().lower().removesuffix("x"))
    except ValueError:
        value = math.nan
    if not 0 < value <= _MAX_RATIO:
        raise argparse.ArgumentTypeError(f"give a number above 0 and up to {_MAX_RATIO}, as in 1.5")
    return value


def part(text: str) -> float:
    """From `60%`, `60` or `0.6`. A bare 1 is all."""
    try:
        value = float(text.strip().removesuffix("%"))
        value /= 100 if "%" in text or value > 1 else 1
    except ValueError:
        value = math.nan
    if not _LEAST_PART <= value <= 1:
        raise argparse.ArgumentTypeError("give a part from 0.1% to 100%, as in 60% or 0.6")
    return value


def age(text: str) -> timedelta:
    """From `30d`, `12h`, `2 weeks` or `90 min`."""
    found = _AGE.fullmatch(text.strip())
    if not found or not float(found[1]):
        raise argparse.ArgumentTypeError("give a time with its unit, such as 30d, 12h or 90min")
    return timedelta(**{_UNITS_OF_AGE[found[2][0].lower()]: float(found[1])})


def add_history_flag(command: argparse.ArgumentParser, meaning: str) -> None:
    command.add_argument(
        "--from",
        dest="capture",
        action="extend",
        nargs="+",
        metavar="FILE_OR_DIRECTORY",
        help=meaning,
    )


def add_forecast_flags(command: argparse.ArgumentParser) -> None:
    """In place of `add_source_flags`, for a command that takes a history."""
    add_history_flag(
        command, "answer from these captures, with no Ceph and no OpenStack; two days give a trend"
    )
    command.add_argument(
        "--growth",
        type=size,
        metavar="SIZE_A_MONTH",
        help="what a cluster's RBD pools gain in a month, before replication, in place of a trend",
    )
    command.add_argument(
        "--months",
        type=whole_number(120),
        default=12,
        metavar="N",
        help="how long new disks must last (default: 12)",
    )
    add_fill_flag(command)
    add_ceph_flags(command)


def add_fill_flag(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--fill",
        type=part,
        metavar="PERCENT",
        help="how much of its size an image comes to write, as in 60%%, for the safe ratio "
        "(default: as the images over 90 days old have)",
    )


def add_source_flags(command: argparse.ArgumentParser) -> None:
    """Those that `source` reads, for a command that works on a capture too."""
    command.add_argument(
        "--from",
        dest="capture",
        metavar="FILE",
        help="answer from this capture, or the newest in this directory; - is standard input",
    )
    add_ceph_flags(command)


def add_ceph_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("finding Ceph")
    group.add_argument(
        "--ceph-conf",
        metavar="FILE",
        help="a ceph.conf to use instead of --config-file (default: where rbd looks)",
    )
    group.add_argument("--id", metavar="USER", help="the Ceph user, without 'client.'")
    group.add_argument(
        "--keyring", metavar="FILE", help="the user's keyring (default: as the ceph.conf says)"
    )
    group.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"the longest wait for any one answer from Ceph (default: {Settings.ceph_timeout})",
    )


def add_login_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument_group("logging in to OpenStack, as an admin").add_argument(
        "--os-cloud",
        metavar="NAME",
        help="a cloud in clouds.yaml (default: OS_CLOUD, or the other OS_* variables)",
    )
