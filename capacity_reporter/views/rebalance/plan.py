"""The plan, and its saved form.

A release may add keys, which older releases ignore. The version moves only when an older release
would misread a plan, and that release then refuses it. A plan has the lowest version that will do.
"""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.fields import Amount, Natural, Share
from capacity_reporter.text import named

VERSION = 1
# Of a plan with a live move or a retype, which version 1 would take for plain migrations.
_WITH_LIVE_MOVES = 2
# Of one with a target use, which an older release would not keep to.
NEWEST_VERSION = 3


@dataclass(frozen=True)
class Move:
    volume_id: str
    # Backends, as `host@section#pool`.
    source: str
    destination: str
    size_bytes: Natural
    written_bytes: Natural | None
    copy_bytes: Natural
    project_id: str
    volume_name: str
    # None if `--apply` makes the move. Otherwise the command that an operator can run.
    command: str | None
    # The least time that the image's QoS limits allow for the copy. None if it has none.
    qos_seconds: Natural | None = None
    # For a live move, the server that has the volume, and where that runs.
    server_id: str | None = None
    compute_host: str | None = None
    # For a retype, the old type and the new one. The scheduler may pick another `destination`.
    volume_type: str | None = None
    new_volume_type: str | None = None
    # False if the copy may write the volume in full.
    stays_thin: bool = True
    # Empty where a name is unknown.
    project_name: str = ""
    server_name: str = ""

    @property
    def title(self) -> str:
        return named(self.volume_id, self.volume_name)


@dataclass(frozen=True)
class Figures:
    committed_bytes: Natural
    # None for a pool with no usable capacity.
    own_ratio: Amount | None
    storage_ratio: Amount | None
    virtual_usage_ratio: Amount | None
    # None for a pool with no OSD, and in a plan of an older release.
    fullest_osd_use: Amount | None = None


@dataclass(frozen=True)
class PoolChange:
    name: str
    fsid: str
    # None for a pool that could not be counted.
    before: Figures | None
    after: Figures | None
    # With any, no volume moves to or from the pool.
    problems: tuple[str, ...]
    # What its written data is likely to grow by. It is negative for a pool that loses some.
    moved_in_bytes: int = 0


@dataclass(frozen=True)
class Skipped:
    volume_id: str
    project_id: str
    source: str
    size_bytes: Natural
    # The name of a `Reason` in lower case, and its sentence.
    reason: str
    explanation: str
    # What is particular to this volume: the limit that it met, or what to remove.
    detail: str = ""
    volume_name: str = ""
    next_step: str = ""
    project_name: str = ""


@dataclass(frozen=True)
class ClosedBackend:
    name: str
    explanation: str


@dataclass(frozen=True)
class Plan:
    version: int
    moves: tuple[Move, ...]
    pools: tuple[PoolChange, ...]
    skipped: tuple[Skipped, ...]
    # Backends that no volume may move to.
    closed_backends: tuple[ClosedBackend, ...]
    # Backends that the plan empties, as `host@section`.
    drained: tuple[str, ...]
    target_ratio: Amount | None
    max_bytes: Natural | None = None
    # Why the plan is empty or ends where it does, and what to do next.
    notes: tuple[str, ...] = ()
    complete: bool = True
    problems: tuple[str, ...] = ()
    target_use: Share | None = None
    # Those that `target_use` lets the plan fill past what Ceph could recover from.
    unrecoverable_pools: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len({move.volume_id for move in self.moves}) < len(self.moves):
            raise ValueError("it moves a volume twice")
        if self.version < version_for(self.moves, self.target_use):
            raise ValueError("its version cannot have a live move, a retype or a target use")

    @property
    def copy_bytes(self) -> int:
        return sum(move.copy_bytes for move in self.moves)


def version_for(moves: Iterable[Move], target_use: float | None) -> int:
    if target_use is not None:
        return NEWEST_VERSION
    return _WITH_LIVE_MOVES if any(m.server_id or m.new_volume_type for m in moves) else VERSION


def migrate_command(volume_id: str, host: str) -> str:
    words = ["openstack", "volume", "migrate", "--lock-volume", "--host", host, volume_id]
    return shlex.join(words)


def encode(plan: Plan) -> dict[str, Any]:
    document: dict[str, Any] = msgspec.to_builtins(plan)
    return document


def decode(saved: bytes) -> Plan:
    try:
        document = json.loads(saved)
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is int and version > NEWEST_VERSION:
            raise ConfigurationError(
                f"the plan has version {version}, and this release reads up to version "
                f"{NEWEST_VERSION}; "
                "upgrade capacity-reporter, or make the plan again"
            )
        if version not in range(VERSION, NEWEST_VERSION + 1):
            raise ValueError("it has no known version")
        return msgspec.convert(document, Plan)
    except (msgspec.MsgspecError, RecursionError, ValueError) as error:
        raise ConfigurationError(
            f"the plan is damaged or cut short ({str(error)[:200]}); save it again from "
            "`capacity-reporter rebalance -f json`"
        ) from None
