"""What a scheduling request would add to a backend."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.settings import service_of
from capacity_reporter.text import GIB

Properties = Mapping[str, Any]

_MOVES = ("migrate_volume", "retype_volume")


@dataclass(frozen=True)
class Request:
    """A create, extend, migration or retype, as the sizes between which a volume will grow."""

    # The id in the image's name. After a generic migration it is not the volume's own id.
    volume_id: str
    from_bytes: int
    to_bytes: int
    # For a migration or a retype, the backend that holds the volume now.
    source: str | None
    is_group: bool = False

    @classmethod
    def read(cls, filter_properties: Properties) -> "Request":
        spec = filter_properties.get("request_spec") or {}
        volume = spec.get("volume_properties") or {}
        operation = spec.get("operation") or "create_volume"
        size = int(filter_properties.get("size") or 0) * GIB
        from_bytes, to_bytes, source = 0, size, None
        if operation == "extend_volume":
            from_bytes, to_bytes = size, int(filter_properties["new_size"]) * GIB
        elif operation in _MOVES:
            source = volume.get("cluster_name") or volume["host"]
        elif operation == "create_group" and not spec.get("volume_type"):
            # Made from a source, with its members' total size. They never come to the scheduler.
            return cls(str(spec.get("group_id")), 0, size, None, is_group=True)
        elif operation != "create_volume":
            # Snapshots and empty groups provision nothing, and a managed image is counted already.
            to_bytes = 0
        volume_id = volume.get("_name_id") or volume.get("name_id") or spec.get("volume_id")
        return cls(str(volume_id), from_bytes, to_bytes, source)

    def added_bytes(self, view: PoolView) -> int:
        """Return what this backend's pool would gain, which is 0 for a move within the pool."""
        if self.source and service_of(self.source) in view.backends_on_pool:
            return 0
        return self.to_bytes - self.from_bytes
