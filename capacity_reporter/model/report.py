"""The versioned messages that reach schedulers: a reporter's report, and a peer's placement.

A release may add fields, which older releases ignore. `VERSION` moves only when an older release
would misread a message, and that release then drops it.
"""

import itertools
import time
import uuid
from dataclasses import dataclass
from typing import Any

import msgspec

from capacity_reporter.exception import BadMessage
from capacity_reporter.model import osd_table
from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.fields import Amount, Instant, Natural
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.osd_use import unpack_use

VERSION = 1
MAX_MESSAGE_BYTES = 4 * 2**20
# A name of our own: a stock scheduler drops it quietly, while a second sender of `volume` would
# replace the volume driver's report.
SERVICE_NAME = "capacity-reporter"
TOO_OLD = "is older than 0.3.0; upgrade capacity-reporter there"


@dataclass(frozen=True)
class Location:
    """Where a backend lists its images, as its `location_info` tells."""

    backend: str
    fsid: str
    pool: str

    def __hash__(self) -> int:
        # Each request looks every backend up several times, and a string remembers its hash.
        return hash(self.backend)


@dataclass(frozen=True)
class Route:
    """Where a backend's new data goes."""

    backend: str
    pool: str
    data_pool: str
    dynamic_total: bool = True
    # The backend's max_over_subscription_ratio, unless that is `auto`.
    allowed_ratio: Amount | None = None


@dataclass(frozen=True)
class Report:
    """One cluster. The ratios are left to the receiver, which knows of pending placements too."""

    layout: Layout
    counts: dict[int, PoolCount]
    routes: tuple[Route, ...]


@dataclass(frozen=True)
class Placement:
    """A volume that is about to grow from one size to another, in the pool of one backend.

    With no location, it withdraws the request's earlier attempt.
    """

    volume_id: str
    request_id: str
    attempt: Natural
    location: Location | None
    from_bytes: Natural = 0
    to_bytes: Natural = 0
    # A generic migration makes its target under a new id, which no scheduler is told.
    may_change_id: bool = False
    # A group made from a source. `volume_id` is the group's id, as its members' are not told.
    is_group: bool = False


@dataclass(frozen=True)
class Message:
    version: int
    sender: str
    sequence: Natural
    sent_at: Instant
    report: Report | None = None
    placement: Placement | None = None

    def __post_init__(self) -> None:
        if (self.report is None) == (self.placement is None):
            raise ValueError("it must hold either a report or a placement")
        if self.report:
            check_report(self.report, self.sent_at)


def check_report(report: Report, sent_at: float) -> None:
    layout = report.layout
    if not len(layout.pools) == len(layout.pools_by_id) == len(layout.pools_by_name):
        raise ValueError("it names a pool twice")
    if not report.counts.keys() <= layout.pools_by_id.keys():
        raise ValueError("it counts a pool that it does not describe")
    if not {id_ for pool in layout.pools for id_ in pool.cache_tiers} <= layout.pools_by_id.keys():
        raise ValueError("it names a cache tier that it does not describe")
    if not layout.osd_use:
        raise ValueError(f"its reporter {TOO_OLD}")
    # Now, so that a damaged table is refused with its report.
    osd_table.unpack(layout.osd_table)
    unpack_use(layout.osd_use)
    instants = [layout.read_at]
    for count in report.counts.values():
        instants += (count.checked_at, count.oldest_read_at, count.changes_since)
    if max(instants) > sent_at:
        raise ValueError("it was measured after it was sent")


class Sender:
    """Numbers the messages of one process."""

    def __init__(self) -> None:
        self.id = uuid.uuid4().hex
        self._sequence = itertools.count(1)

    def message(self, report: Report | None = None, placement: Placement | None = None) -> Message:
        return Message(VERSION, self.id, next(self._sequence), time.monotonic(), report, placement)


def encode(message: Message) -> dict[str, Any]:
    encoded: dict[str, Any] = msgspec.to_builtins(message, str_keys=True)
    return encoded


def decode(payload: object) -> Message:
    version = payload.get("version") if isinstance(payload, dict) else None
    if type(version) is int and version > VERSION:
        raise BadMessage(
            f"a message has version {version}, and this release reads version {VERSION}; "
            "upgrade capacity-reporter on the schedulers"
        )
    try:
        encoded = msgspec.json.encode(payload)
        if len(encoded) > MAX_MESSAGE_BYTES:
            raise ValueError(f"it has {len(encoded)} bytes, over the limit of {MAX_MESSAGE_BYTES}")
        if version != VERSION:
            raise ValueError("it has no known version")
        return msgspec.json.decode(encoded, type=Message)
    except (msgspec.MsgspecError, ArithmeticError, RecursionError, TypeError, ValueError) as error:
        raise BadMessage(
            f"a message was dropped ({str(error)[:200]}); check what its sender is running"
        ) from None
