"""What Glance's API and that of Cinder's backups say, as plain values."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class GlanceImage:
    id: str
    name: str
    project_id: str
    status: str = "active"
    created_at: datetime | None = None
    is_protected: bool = False
    # The server that Nova made it from, as a snapshot or to shelve that.
    server_id: str | None = None
    # Those of its RBD images that are not named by its id. Glance may keep its locations secret.
    other_rbd_names: tuple[str, ...] = ()
    # The ids of the snapshots, volumes and images that it is made of.
    made_of: tuple[str, ...] = ()
    # Deleting it removes it from them all.
    store_count: int = 1


@dataclass(frozen=True, slots=True)
class Backup:
    id: str
    name: str
    project_id: str
    volume_id: str
    status: str = "available"
    created_at: datetime | None = None
