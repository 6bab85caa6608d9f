"""What Nova's API says, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Server:
    id: str
    name: str
    project_id: str
    # As `openstack server list` shows it, such as `ACTIVE` or `SHUTOFF`.
    status: str
    # Nova calls a server active for some minutes after its guest has powered off.
    is_powered_on: bool = True
    task_state: str | None = None
    is_locked: bool = False
    # None while it is shelved.
    host: str | None = None
    # None if it boots from a volume.
    image_id: str | None = None
    volume_ids: tuple[str, ...] = ()
    # None if that is unknown.
    uses_uefi: bool | None = None
    created_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class ComputeHost:
    name: str
    is_up: bool = True
    hypervisor_type: str = "QEMU"
    # 7.2.22 is 7002022.
    hypervisor_version: int = 0
    architecture: str | None = None


@dataclass(frozen=True)
class Compute:
    # With the soft-deleted ones.
    servers: tuple[Server, ...]
    hosts: tuple[ComputeHost, ...]
    # Whether every compute host is known to keep a UEFI guest's NVRAM when it swaps a volume.
    keeps_nvram: bool = False


def boots_uefi(properties: Mapping[str, Any]) -> bool:
    """By the properties of an image. Nova's default is BIOS only on x86."""
    architectures = (properties.get(key) for key in ("hw_architecture", "architecture"))
    return properties.get("hw_firmware_type") == "uefi" or "aarch64" in architectures
