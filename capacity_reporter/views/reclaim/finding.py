"""What `reclaim` finds, under the names that its JSON has."""

import enum
import functools
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

Confidence = Literal["unused", "ask", "waiting"]


class Leftover(enum.Enum):
    """A finding's `kind` is the name in lower case."""

    DELETED_PARENT = "A deleted volume that Cinder kept for its clones"
    CLONE_SNAPSHOT = "A snapshot that Cinder took for a clone, which no longer needs it"
    BACKUP_SNAPSHOT = "A snapshot that Cinder took for a backup, which is gone"
    EXPIRED_TRASH = "An image in the trash that is past its deferment"
    WAITING_TRASH = "An image in the trash that can still be restored"
    RESIZE_SNAPSHOT = "A snapshot that Nova took for a resize, of a server that is not resizing"
    UNLISTED_SNAPSHOT = "A snapshot of a volume that Cinder does not list"
    UNKNOWN_VOLUME = "An image that is named like a volume, but that no volume of this cloud uses"
    UNKNOWN_SERVER = "An image that is named like the disk of a server that Nova does not know"
    UNKNOWN_IMAGE = "An image that is named like a Glance image that Glance does not know"
    UNKNOWN_BACKUP = "An image that is named like a backup that Cinder does not know"
    OTHER_IMAGE = "An image in one of Cinder's pools that OpenStack did not name"
    ERROR_VOLUME = "A volume that is in an error state"
    STUCK_VOLUME = "A volume that Cinder has been deleting for a week"
    STUCK_SNAPSHOT = "A volume's snapshot that has been deleting, or in error, for a week"
    CACHE_VOLUME = "A volume that holds a copy of a Glance image which is gone"
    IDLE_VOLUME = "A volume that is detached, and has long been unchanged"
    UNCLONED_IMAGE = "A Glance image that has no clone, and that no server was booted from"
    FULLY_WRITTEN = "A volume that is written in full, perhaps with data that its guest has deleted"

    # Each finding looks its kind up several times, and Enum's own hash is written in Python.
    __hash__ = object.__hash__

    @functools.cached_property
    def kind(self) -> str:
        return self.name.lower()


# Those that Cinder lists, and would delete.
OF_VOLUMES = (
    Leftover.ERROR_VOLUME,
    Leftover.IDLE_VOLUME,
    Leftover.STUCK_VOLUME,
    Leftover.CACHE_VOLUME,
)
IN_OPENSTACK = (*OF_VOLUMES, Leftover.UNCLONED_IMAGE, Leftover.STUCK_SNAPSHOT)
IN_TRASH = (Leftover.EXPIRED_TRASH, Leftover.WAITING_TRASH)


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    kind: str
    pool: str
    name: str
    # None if it is the whole image.
    snapshot: str | None
    confidence: Confidence
    # Before replication, and without what another finding frees. None if that is unknown.
    frees_at_most_bytes: int | None
    project_id: str | None
    # In their order, quoted for a POSIX shell.
    commands: tuple[str, ...]
    # Whole sentences: what stands in the way, or what to find out first.
    obstacles: tuple[str, ...]
    age_seconds: int | None
    owner_id: str | None
    owner_name: str | None
    project_name: str | None
    namespace: str
    # The pool in which it frees the space.
    data_pool: str | None
    fsid: str
    # The part of `frees_at_most_bytes` that stays on the disks until it leaves the trash.
    frees_later_bytes: int | None
    # To run after `commands`. They free that part now, and nothing can then be restored.
    commands_to_free_now: tuple[str, ...]
    # For what is in the trash, the end of its deferment.
    deferred_until: datetime | None


@dataclass(frozen=True, slots=True, kw_only=True)
class DisksAfter:
    """A set of shared disks. Each use is that of its fullest OSD, from 0 to 1."""

    name: str
    fsid: str
    pools: tuple[str, ...]
    fullest_osd_use: float | None
    # At best: if each finding frees the most that it can.
    after_unused: float | None
    after_all: float | None
    # Without what is unused, and what waits in the trash and has no obstacle.
    after_unused_and_waiting: float | None


@dataclass(frozen=True, kw_only=True)
class Reclaimable:
    # Those that free the most first.
    findings: tuple[Finding, ...]
    # The sums of the findings of each confidence.
    unused_bytes: int
    ask_bytes: int
    disks: tuple[DisksAfter, ...]
    # What could not be read or judged.
    problems: tuple[str, ...]
    counted_at: datetime
    complete: bool
    # The parts of the two sums that are freed only once they leave the trash.
    unused_later_bytes: int
    ask_later_bytes: int
    # What is in the trash, and still deferred. It is in none of the above.
    waiting: tuple[Finding, ...]
    waiting_bytes: int
