"""Reading Nova's servers, and how each of them boots."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.nova import Compute, Server

if TYPE_CHECKING:
    from capacity_reporter.cloud.nova import Nova

FindVolume = Callable[[str], Volume | None]


def read_compute(
    nova: "Nova", find_volume: FindVolume, only: Iterable[str] | None = None
) -> Compute:
    """Every server, or `only` those with these ids."""
    servers = nova.servers() if only is None else filter(None, map(nova.server, only))
    known = tuple(_with_firmware(server, nova, find_volume) for server in servers)
    return Compute(known, tuple(nova.hosts()), nova.keeps_nvram)


def _with_firmware(server: Server, nova: "Nova", find_volume: FindVolume) -> Server:
    if server.uses_uefi is not None or not server.volume_ids or nova.keeps_nvram:
        return server
    if server.image_id:
        return replace(server, uses_uefi=nova.image_boots_uefi(server.image_id))
    # Nova does not say which of them it boots from.
    volumes = list(map(find_volume, server.volume_ids))
    uses_uefi = any(volume.boots_uefi for volume in volumes if volume)
    return replace(server, uses_uefi=uses_uefi if uses_uefi or all(volumes) else None)
