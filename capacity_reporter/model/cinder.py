"""What Cinder's API says, as plain values."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from capacity_reporter.settings import service_of
from capacity_reporter.text import GIB, UUID

_NOT_MIGRATING = (None, "deleting", "deleted", "error", "success")


@dataclass(frozen=True, slots=True)
class Volume:
    id: str
    # The id in its image's name. A migration through a host makes it differ from `id`.
    name_id: str
    project_id: str
    size_bytes: int
    status: str
    # `host@section#pool`, with the cluster's name for the host's if it has one, as the scheduler
    # names it. None until the volume is scheduled.
    backend: str | None
    name: str = ""
    # `target:ID` on the temporary volume that a migration through a host makes for volume ID.
    migration_status: str | None = None
    volume_type: str | None = None
    availability_zone: str | None = None
    is_attached: bool = False
    is_in_group: bool = False
    is_replicated: bool = False
    is_encrypted: bool = False
    # In UTC, by Cinder's clock.
    created_at: datetime | None = None
    updated_at: datetime | None = None
    # What it was made from, if from a volume or a snapshot.
    source_volume_id: str | None = None
    source_snapshot_id: str | None = None
    # One for each attachment. It is None for one that is to a host, and not to a server.
    server_ids: tuple[str | None, ...] = ()
    is_multiattach: bool = False
    # By the properties of the image that it was made from.
    boots_uefi: bool = False

    def __hash__(self) -> int:
        # The audit looks each volume up several times, and a string remembers its hash.
        return hash(self.id)

    @property
    def service(self) -> str:
        """The `host@section` of its backend. It is empty until the volume is scheduled."""
        return service_of(self.backend or "")

    @property
    def holds_an_image(self) -> bool:
        """Cinder's image cache and Glance's Cinder store both name their volumes like this."""
        return self.name.startswith("image-") and bool(UUID.fullmatch(self.name, len("image-")))

    @property
    def is_moving(self) -> bool:
        """A retype has no migration status until the scheduler has placed it."""
        return self.is_migrating or self.status == "retyping"

    @property
    def migration_target_of(self) -> str | None:
        """The volume that is being copied into this temporary one."""
        kind, _, volume_id = (self.migration_status or "").partition(":")
        return volume_id if kind == "target" else None

    @property
    def is_migrating(self) -> bool:
        return self.migration_status not in _NOT_MIGRATING


@dataclass(frozen=True, slots=True)
class VolumeSnapshot:
    id: str
    volume_id: str
    name: str = ""
    status: str = "available"
    created_at: datetime | None = None
    # None in a capture of 0.3.0.
    updated_at: datetime | None = None


@dataclass(frozen=True)
class Service:
    """One cinder-volume backend on one host."""

    # `host@section`, or `cluster@section`, which the services of one cluster share.
    name: str
    host: str
    availability_zone: str
    is_up: bool = True
    is_disabled: bool = False
    is_frozen: bool = False
    # The `backend_id` of the replication target that it has failed over to.
    active_backend_id: str | None = None


@dataclass(frozen=True)
class Catalog:
    """Where volumes may be, and what decides it."""

    services: tuple[Service, ...]
    # By `host@section#pool`. The scheduler leaves out those that are down, disabled or frozen.
    capabilities: Mapping[str, Mapping[str, Any]]
    # By the name of the volume type.
    extra_specs: Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class VolumeType:
    id: str
    is_encrypted: bool = False
    qos_id: str | None = None
    # Those that may use it. None if it is public.
    project_ids: frozenset[str] | None = None
    # The same for QoS specs that differ only by name. None without any, and in an older capture.
    qos_kind: int | None = None

    def may_have_the_qos_of(self, other: "VolumeType") -> bool:
        if not (self.qos_id and other.qos_id):
            return self.qos_id == other.qos_id
        return self.qos_kind == other.qos_kind


@dataclass(frozen=True)
class ProjectQuota:
    """Both are by Cinder's names, such as `gigabytes_ssd`. A quota with no limit is left out."""

    limits: Mapping[str, int]
    left: Mapping[str, int]

    @property
    def limit_bytes(self) -> int | None:
        return self.limits["gigabytes"] * GIB if "gigabytes" in self.limits else None

    def unspent_bytes(self, types: Iterable[str] | None = None) -> int | None:
        """What it may still provision, in those types or in any. None if there is no limit."""
        most = self._left_gb("")
        if types is not None:
            most = min(most, sum(self._left_gb(f"_{name}") for name in types))
        return None if most == math.inf else round(most) * GIB

    def _left_gb(self, suffix: str) -> float:
        if self.limits.get(f"volumes{suffix}") == 0:
            return 0
        return max(0, self.left.get(f"gigabytes{suffix}", math.inf))


@dataclass(frozen=True)
class TypeRules:
    """What a retype depends on, besides the extra specs."""

    # By name.
    types: Mapping[str, VolumeType]
    # By project id and then by a name such as `gigabytes_ssd`. A quota with no limit is left out.
    quotas_left: Mapping[str, Mapping[str, int]]
