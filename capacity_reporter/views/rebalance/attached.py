"""Whether Nova can move an attached volume, and whether the copy would stay thin."""

from collections.abc import Iterator
from datetime import timedelta

from capacity_reporter.exception import NotYet, Objection
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.description import Description
from capacity_reporter.model.nova import Compute, ComputeHost, Server
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Left, Reason

# The oldest QEMU that was seen to skip an image's holes. None before 6.2 can.
_OLDEST_THIN_QEMU = 7_002_000
_BIOS_BY_DEFAULT = ("x86_64", "i686")
# A swap that has been under way for longer is stuck, and no longer loads its host.
_STUCK = timedelta(days=1)


class Servers:
    """Judges, from Nova's servers and compute hosts, whether an attached volume can move."""

    def __init__(self, facts: Facts) -> None:
        self._facts, compute = facts, facts.compute or Compute((), ())
        self._by_id = {server.id: server for server in compute.servers}
        self._by_volume = {id_: server for server in compute.servers for id_ in server.volume_ids}
        self._hosts = {host.name: host for host in compute.hosts}
        self._keeps_nvram = compute.keeps_nvram

    def having(self, volume: Volume) -> Server | None:
        """Find a volume's server by Nova's records, which have a shelved server's volumes too."""
        return self._by_volume.get(volume.id)

    def why_not(self, volume: Volume) -> Left | None:
        """Say why Nova cannot move this attached volume, or return None if it can."""
        if volume.is_multiattach or len(volume.server_ids) > 1:
            return Left(Reason.MULTIATTACH)
        if not self._facts.compute:
            return Left(Reason.NOVA_UNKNOWN)
        server = self.having(volume)
        if not server or volume.server_ids != (server.id,):
            return Left(Reason.NOT_NOVA)
        reason = self._in_server(server, self._hosts.get(server.host or ""))
        return reason and Left(reason, f"The server is {server.id}.")

    def keeps_thin(self, volume: Volume, image: Description) -> bool:
        """Say whether a live copy is known to keep the image's holes.

        QEMU finds an image's holes by fast-diff, and a clone's only with a newer librbd. Nothing
        shows which librbd a compute host has.
        """
        server = self.having(volume)
        host = self._hosts.get(server.host or "") if server else None
        can_skip = host is not None and host.hypervisor_version >= _OLDEST_THIN_QEMU
        return can_skip and image.has_valid_fast_diff and not image.parent

    def check_alone(self, volume: Volume, server: Server) -> None:
        """Raises `Objection` while another volume of that server or compute host is moving."""
        for other, at in self._moving():
            if other.id == volume.id:
                continue
            now = self._facts.read_at
            is_stuck = now and other.updated_at and now - other.updated_at > _STUCK
            if at.id == server.id:
                why = f"Volume {other.id} of the same server is migrating."
                raise (Objection if is_stuck else NotYet)(why)
            if at.host == server.host and not is_stuck:
                raise NotYet(f"Volume {other.id} is migrating on the same compute host.")

    def _moving(self) -> Iterator[tuple[Volume, Server]]:
        for volume in self._facts.volumes:
            if volume.is_moving:
                yield from ((volume, self._by_id[i]) for i in volume.server_ids if i in self._by_id)

    def _in_server(self, server: Server, host: ComputeHost | None) -> Reason | None:
        if server.task_state:
            return Reason.SERVER_BUSY
        if server.status != "ACTIVE" or not server.is_powered_on:
            return Reason.SERVER_NOT_RUNNING
        if server.is_locked:
            return Reason.SERVER_LOCKED
        if not host or not host.is_up:
            return Reason.COMPUTE_DOWN
        if host.hypervisor_type != "QEMU":
            return Reason.UNTESTED_HYPERVISOR
        uses_bios = server.uses_uefi is False and host.architecture in _BIOS_BY_DEFAULT
        return None if uses_bios or self._keeps_nvram else Reason.UEFI
