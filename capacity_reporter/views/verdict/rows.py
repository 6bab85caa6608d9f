"""The answer of `report`. The fields are the keys of its JSON."""

import enum
from dataclasses import dataclass
from datetime import datetime
from typing import Literal


class Urgency(enum.IntEnum):
    NONE = 0
    SOON = 1
    NOW = 2

    @property
    def label(self) -> str:
        return ("Nothing is urgent", "Needs attention", "Act now")[self]


# In the order in which to do them: the quickest first, and what costs money last.
Job = Literal["read", "protect", "free", "move", "quota", "buy", "domain", "ratio", "history"]


@dataclass(frozen=True, kw_only=True)
class DisksThen:
    name: str
    fsid: str
    title: str
    fullest_osd_use: float


@dataclass(frozen=True)
class Action:
    kind: Job
    summary: str
    detail: str = ""
    # Quoted for a POSIX shell.
    command: str | None = None
    # The disks that it changes, once it and the steps before it are done.
    after: tuple[DisksThen, ...] = ()

    @property
    def result(self) -> str | None:
        uses = (f"{each.title} are about {each.fullest_osd_use:.0%} full" for each in self.after)
        return f"Then {', and '.join(uses)}." if self.after else None


@dataclass(frozen=True, kw_only=True)
class DisksVerdict:
    name: str
    fsid: str
    urgency: Urgency
    # None if Ceph would backfill no loss, or if it is unknown, which `problems` then says.
    recoverable_bytes: int | None
    worst_loss: str | None
    fullest_osd_use: float | None
    # Such as `the SSDs (pools volumes, vms)`.
    title: str
    device_classes: tuple[str, ...]
    pools: tuple[str, ...]
    # The worst that is wrong with them. None if nothing is.
    headline: str | None
    # The most that `reclaim` finds there. All are None if it was not looked for.
    unused_bytes: int | None
    ask_bytes: int | None
    waiting_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Verdict:
    urgency: Urgency
    headline: str
    actions: tuple[Action, ...]
    # The worst first.
    disks: tuple[DisksVerdict, ...]
    counted_at: datetime
    complete: bool
    problems: tuple[str, ...]
