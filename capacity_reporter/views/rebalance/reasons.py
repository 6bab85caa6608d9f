"""Why a volume stays where it is. Each rule holds both in a plan and just before a move."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from capacity_reporter.model.cinder import Volume


class Reason(enum.Enum):
    """In lower case, the names are the `reason` of a plan's `skipped` entries."""

    EXCLUDED = "You asked to leave it alone."
    MIGRATING = "It is already migrating."
    BUSY = "Its status is not available or in-use."
    REPLICATED = "It is replicated, so Cinder does not migrate it."
    IN_GROUP = "It is in a group, so Cinder does not migrate it."
    HAS_SNAPSHOT = "It has a snapshot, so Cinder does not migrate it."
    ATTACHED = "It is attached. --live moves such volumes."
    SOURCE_DOWN = "Its backend is down or frozen."
    NOT_COUNTED = "The numbers of its pool are incomplete."
    NO_IMAGE = "Its image was not found in the pools that were read."
    TWO_IMAGES = "Another pool has an image of the same name, which a move could destroy."
    UNREADABLE = "Its image is of format 1, or its header cannot be read."
    HAS_CLONES = "It is the source of a clone, so a move would free nothing."
    HAS_RBD_SNAPSHOT = "A move would destroy its RBD snapshots, such as a backup's."
    NO_DESTINATION = "No other backend takes its volume type in its availability zone."
    OTHER_CLUSTER = "Only another cluster takes it. --between-clusters plans such moves."
    DOES_NOT_FIT = "It would pass a limit on every backend that takes it."
    BEING_CLONED = "It is being cloned, and a move could leave the clone without its data."
    HOLDS_IMAGE = "It holds an image for Cinder's image cache or for Glance, which a move breaks."
    ENCRYPTED = "It is encrypted, so it can move only within its cluster, and while detached."
    UNTESTED_DRIVER = "Its backend is not known to run Cinder's own RBD driver."
    MIRRORED = "Its image has journaling or mirroring, and a move would lose the remote copy."
    IN_RBD_GROUP = "Its image is in an RBD group, so Cinder could not remove it after the copy."
    UNTESTED_FEATURE = "Its image has a feature that no move has been tested with."
    LEFTOVER_SNAPSHOT = (
        "It has a leftover .clone_snap, whose clone is gone. Remove that with `rbd snap unprotect` "
        "and `rbd snap rm`."
    )
    OTHER_GEOMETRY = (
        "The backends that take it have another disk_geometry, so its guest could not read it."
    )
    OTHER_SIZE = (
        "Its image has another size than the volume, so this kind of copy could cut it off."
    )
    FULL_COPY = "The copy may write it in full. --allow-full-copies allows that."
    NOVA_UNKNOWN = "It is attached, and Nova could not be asked about its server."
    NOT_NOVA = "It is attached, but not to a server that Nova lists."
    MULTIATTACH = "It is a multiattach volume, which moves only while it is detached."
    SERVER_NOT_RUNNING = "Its server is not running, and Nova moves only a running one's volumes."
    SERVER_LOCKED = "Its server is locked."
    SERVER_BUSY = "Its server is busy with another task."
    COMPUTE_DOWN = "The compute service of its server is down."
    UNTESTED_HYPERVISOR = "Its server runs on another hypervisor than QEMU."
    UEFI = "Its server may boot by UEFI, and this Nova is not known to keep its NVRAM in a move."
    RETYPE_UNTESTED = "No test has shown that this kind of retype keeps every byte."
    RETYPE_REFUSED = "It cannot have the new type."
    RETYPE_ELSEWHERE = "After a retype, Cinder could put it on a backend that must not get it."
    OVER_QUOTA = "Its project has too little quota of the new type."
    RETYPE_SAME = (
        "The two types are alike to Cinder, so a retype would leave its data behind. A plain "
        "drain moves it."
    )
    FREES_NOTHING = "A move is not known to free anything."
    NOT_RBD = "It is not on RBD."
    NOT_CONFIGURED = "A backend's cinder.conf was not read. --host-config HOST=PATH gives it."
    COPIES_CLONES = (
        "Its backend has rbd_max_clone_depth = 0, so a clone that began during the move would "
        "lack data."
    )
    HINTS = (
        "Its owner may have asked to keep it with or apart from others, and a move ignores that."
    )


class Left(NamedTuple):
    reason: Reason
    # What is particular to this volume: the limit that it met, or what to remove.
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.reason.value} {self.detail}".rstrip()


def in_cinder(volume: Volume, has_snapshot: bool, includes_attached: bool) -> Reason | None:
    if volume.is_moving:
        return Reason.MIGRATING
    if volume.status not in ("available", "in-use"):
        return Reason.BUSY
    if volume.is_replicated:
        return Reason.REPLICATED
    if volume.is_in_group:
        return Reason.IN_GROUP
    if has_snapshot:
        return Reason.HAS_SNAPSHOT
    if volume.holds_an_image:
        return Reason.HOLDS_IMAGE
    if volume.is_attached and volume.is_encrypted:
        return Reason.ENCRYPTED
    return Reason.ATTACHED if volume.is_attached and not includes_attached else None


def in_ceph(snapshots: Sequence[str]) -> Reason | None:
    """Cinder copies no snapshot. It then renames a source with clones, and removes any other."""
    if any(name.endswith(".clone_snap") for name in snapshots):
        return Reason.HAS_CLONES
    return Reason.HAS_RBD_SNAPSHOT if snapshots else None
