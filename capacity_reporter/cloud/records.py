"""What Cinder's API says, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from capacity_reporter.exception import CapacityReporterError

_NOT_MIGRATING = (None, "deleting", "deleted", "error", "success")


class CloudError(CapacityReporterError):
    """Keystone or Cinder could not be used."""


class Refused(CloudError):
    """Cinder turned a request down, and changed nothing."""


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

    @property
    def is_migrating(self) -> bool:
        return self.migration_status not in _NOT_MIGRATING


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


@dataclass(frozen=True)
class Catalog:
    """Where volumes may be, and what decides it."""

    services: tuple[Service, ...]
    # By `host@section#pool`. The scheduler leaves out those that are down, disabled or frozen.
    capabilities: Mapping[str, Mapping[str, Any]]
    # By the name of the volume type.
    extra_specs: Mapping[str, Mapping[str, str]]
