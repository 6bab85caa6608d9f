"""What the names of RBD images and snapshots say about who made them."""

import enum
import re
from typing import NamedTuple

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.text import UUID

_ID = f"({UUID.pattern})"
# Nova also makes `_disk.config`, `.swap`, `.local`, `.eph0` and `.rescue`.
_SERVER_DISK = re.compile(rf"{_ID}_disk(?:\.[\w.]+)?")
# Whatever Cinder's template is. Its older releases wrote `base` for the backup's id.
_BACKUP = re.compile(rf"volume-{_ID}\.backup\.(?:{_ID}|base)")
_BACKUP_SNAPSHOT = re.compile(rf"backup\.{_ID}\.snap\.[0-9.]+")


class Kind(enum.Enum):
    VOLUME = "volume"
    SERVER = "server"
    IMAGE = "image"
    BACKUP = "backup"
    TRASH = "trash"
    OTHER = "other"


class Named(NamedTuple):
    kind: Kind
    # Of the volume, server, Glance image or first backup.
    id: str = ""
    # Cinder renames a deleted volume that has been cloned.
    is_deleted: bool = False
    # For a backup, what it was made of.
    volume_id: str = ""


class Names:
    def __init__(self, volume_template: str) -> None:
        before, _, after = volume_template.partition("%s")
        volume = f"{re.escape(before)}{_ID}{re.escape(after)}"
        self._volume = re.compile(rf"{volume}(\.deleted)?")
        self._clone_snapshot = re.compile(rf"{volume}\.clone_snap")

    def of(self, image: ImageRecord) -> Named:
        """Also for one in the trash. OpenStack uses no RBD namespace."""
        if image.namespace:
            return Named(Kind.OTHER)
        if found := self._volume.fullmatch(image.name):
            return Named(Kind.VOLUME, found[1], is_deleted=bool(found[2]))
        if found := _SERVER_DISK.fullmatch(image.name):
            return Named(Kind.SERVER, found[1])
        if found := _BACKUP.fullmatch(image.name):
            return Named(Kind.BACKUP, found[2] or "", volume_id=found[1])
        return Named(Kind.IMAGE, image.name) if UUID.fullmatch(image.name) else Named(Kind.OTHER)

    def clone_of(self, snapshot: str) -> str | None:
        """The volume that Cinder took this snapshot for, to clone it from."""
        found = self._clone_snapshot.fullmatch(snapshot)
        return found[1] if found else None


def backup_of(snapshot: str) -> str | None:
    """The backup that this snapshot is, or that it was taken for."""
    found = _BACKUP_SNAPSHOT.fullmatch(snapshot)
    return found[1] if found else None
