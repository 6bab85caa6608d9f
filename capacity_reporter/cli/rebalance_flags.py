"""The flags of `capacity-reporter rebalance`."""

import argparse

from capacity_reporter.cli import flags
from capacity_reporter.exception import ConfigurationError

_LIMITS = (
    "target_ratio",
    "target_use",
    "max_moves",
    "max_bytes",
    "exclude_project",
    "exclude_volume",
    "drain",
    "attached",
    "between_clusters",
    "live",
    "allow_full_copies",
    "retype",
)
DEFAULT_PARALLEL = 2


def add(command: argparse.ArgumentParser) -> None:
    flags.add_source_flags(command)
    flags.add_login_flags(command)
    command.add_argument(
        "--host-config",
        action="append",
        default=[],
        type=flags.host_and_path,
        metavar="HOST=PATH",
        help="the cinder.conf of another volume host, whose backends may then give and take "
        "volumes; may be repeated",
    )
    plan = command.add_argument_group("what to plan").add_argument
    plan(
        "--ignore-hints",
        action="store_true",
        help="move volumes although users' scheduler hints may keep them together or apart",
    )
    plan(
        "--target-ratio",
        type=flags.ratio,
        metavar="RATIO",
        help="lower no pool further than this; with --drain, fill none beyond it "
        "(default: level the pools)",
    )
    plan(
        "--target-use",
        type=flags.part,
        metavar="PERCENT",
        help="move written data to other disks until no OSD is fuller than this, as in 75%%, and "
        "fill none beyond it; with --drain, only the latter (default: fill no disks beyond what "
        "Ceph could recover from)",
    )
    plan("--max-moves", type=flags.whole_number(10**9), metavar="N", help="move at most N volumes")
    plan("--max-bytes", type=flags.size, metavar="SIZE", help="copy at most this, such as 500G")
    for flag, metavar, text in (
        ("--exclude-project", "ID", "leave this project's volumes alone"),
        ("--exclude-volume", "ID", "leave this volume alone"),
        ("--drain", "BACKEND", "empty this backend (a section's name, or host@section)"),
    ):
        plan(flag, action="append", metavar=metavar, help=f"{text}; may be repeated")
    for flag, what in (
        ("--attached", "moves of attached volumes"),
        ("--between-clusters", "moves between Ceph clusters"),
    ):
        plan(flag, action="store_true", default=None, help=f"also plan {what}, for you to make")
    for flag, text in (
        ("--live", "also move the volumes of running servers, where they stay thin"),
        ("--allow-full-copies", "with --live or --retype, also those that may be written in full"),
        ("--left", "instead of the plan, list what cannot move by project, with the next steps"),
    ):
        plan(flag, action="store_true", default=None, help=text)
    plan(
        "--retype",
        action="append",
        metavar="OLD=NEW",
        help="with --drain or --target-use, move the volumes of one type by giving them another; "
        "may be repeated",
    )
    apply = command.add_argument_group("making the moves").add_argument
    apply("--apply", action="store_true", help="show the plan, ask, and make its moves")
    apply("--yes", action="store_true", default=None, help="do not ask")
    apply("--plan", metavar="FILE", help="apply a plan that was saved from -f json")
    apply(
        "--parallel",
        type=flags.whole_number(16),
        metavar="N",
        help=f"how many moves run at once (default: {DEFAULT_PARALLEL})",
    )
    apply(
        "--move-timeout",
        type=flags.whole_number(10**7),
        metavar="SECONDS",
        help="stop if a move takes longer (default: 600, plus 1 for each GiB of the volume's size "
        "and for each 10 MiB to copy)",
    )


def check(arguments: argparse.Namespace) -> None:
    """A flag that would be ignored is refused, as the operator may be counting on it."""
    if not arguments.apply and (
        flag := _given(arguments, "yes", "plan", "parallel", "move_timeout")
    ):
        raise ConfigurationError(f"{flag} does nothing without --apply; add that, or remove {flag}")
    if arguments.apply and arguments.capture is not None:
        raise ConfigurationError(
            "--apply must see the cloud as it is now, so it takes no --from; remove one of them"
        )
    if _given(arguments, "allow_full_copies") and not _given(arguments, "live", "retype", "plan"):
        raise ConfigurationError("--allow-full-copies does nothing alone; add --live or --retype")
    if _given(arguments, "left") and arguments.apply:
        raise ConfigurationError("--left hides the plan that --apply would make; give one of them")
    if arguments.plan is not None and (flag := _given(arguments, *_LIMITS)):
        raise ConfigurationError(
            f"{flag} cannot change a saved plan; give it when you make the plan"
        )


def _given(arguments: argparse.Namespace, *names: str) -> str | None:
    given = (name for name in names if getattr(arguments, name) is not None)
    return next((f"--{name.replace('_', '-')}" for name in given), None)
