"""The commands that take the next step for a volume that stays."""

import functools
import shlex
from collections import defaultdict
from dataclasses import replace
from typing import Any

from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.nova import Server
from capacity_reporter.survey.owners import VolumeImages
from capacity_reporter.survey.value import Addresses, Survey
from capacity_reporter.text import named
from capacity_reporter.views.rebalance.asked import flags_of
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Skipped
from capacity_reporter.views.rebalance.reasons import Reason
from capacity_reporter.views.reclaim.commands import rbd_commands, remove_snapshots

_WITH_A_FLAG: dict[Reason, dict[str, Any]] = {
    Reason.ATTACHED: {"is_live": True},
    Reason.FULL_COPY: {"allows_full_copies": True},
    Reason.OTHER_CLUSTER: {"crosses_clusters": True},
    Reason.HINTS: {"ignores_hints": True},
}
# By the server's status.
_TO_MAKE_IT_RUN = {
    "SHUTOFF": "start",
    "PAUSED": "unpause",
    "SUSPENDED": "resume",
    "SHELVED": "unshelve",
    "SHELVED_OFFLOADED": "unshelve",
    "RESCUE": "unrescue",
    "VERIFY_RESIZE": "resize confirm",
    "SOFT_DELETED": "restore",
}
_DETACHED = (Reason.MULTIATTACH, Reason.UNTESTED_HYPERVISOR, Reason.UEFI, Reason.ENCRYPTED)
_AUDITED = (Reason.NO_IMAGE, Reason.OTHER_SIZE, Reason.TWO_IMAGES)


class StepCommands:
    """A step that takes a decision, such as which type to choose, has none."""

    def __init__(self, survey: Survey, limits: Limits) -> None:
        self._survey, self._limits = survey, limits
        self._addresses = survey.addresses or Addresses({})
        self._volumes = {volume.id: volume for volume in survey.need(survey.volumes)}
        servers = survey.compute.servers if survey.compute else ()
        self._servers = {id_: server for server in servers for id_ in server.volume_ids}
        self._snapshots = defaultdict(list)
        for snapshot in survey.volume_snapshots or ():
            self._snapshots[snapshot.volume_id].append(snapshot.id)
        self._images = {id_: each for each in survey.glance_images or () for id_ in each.made_of}
        self._rebalance = functools.cache(self._rebalance_with_flag)

    def caution(self, skipped: Skipped) -> str | None:
        """Why its snapshots must not simply be deleted. Cinder would not ask Glance."""
        if Reason[skipped.reason.upper()] is not Reason.HAS_SNAPSHOT:
            return None
        if self._survey.glance_images is None:
            return "Glance was not read, so first check that no image is made of them."
        image = next(filter(None, map(self._images.get, self._snapshots[skipped.volume_id])), None)
        return f"That would break image {named(image.id, image.name)}." if image else None

    def of(self, skipped: Skipped) -> tuple[str, ...]:
        reason, volume = Reason[skipped.reason.upper()], self._volumes[skipped.volume_id]
        if reason in _WITH_A_FLAG:
            return (self._rebalance(reason),)
        if reason in _AUDITED:
            return (self._addresses.our_command("audit"),)
        if reason in (Reason.LEFTOVER_SNAPSHOT, Reason.HAS_RBD_SNAPSHOT):
            return self._on_rbd_snapshots(volume, reason)
        acts = [] if self.caution(skipped) else self._in_openstack(volume, reason)
        return tuple(shlex.join(["openstack", *self._addresses.openstack, *act]) for act in acts)

    def _rebalance_with_flag(self, reason: Reason) -> str:
        limits = replace(self._limits, **_WITH_A_FLAG[reason])
        return self._addresses.our_command("rebalance", *flags_of(limits))

    def _in_openstack(self, volume: Volume, reason: Reason) -> list[list[str]]:
        server: Server | None = self._servers.get(volume.id)
        if reason is Reason.HAS_SNAPSHOT:
            return [["volume", "snapshot", "delete", id_] for id_ in self._snapshots[volume.id]]
        if reason in _DETACHED:
            ids = filter(None, volume.server_ids)
            return [["server", "remove", "volume", id_, volume.id] for id_ in ids]
        if server and reason is Reason.SERVER_LOCKED:
            return [["server", "unlock", server.id]]
        verb = _TO_MAKE_IT_RUN.get(server.status) if server else None
        is_shelved = reason is Reason.BUSY and verb == "unshelve"
        if server and verb and (reason is Reason.SERVER_NOT_RUNNING or is_shelved):
            return [["server", *verb.split(), server.id]]
        return []

    def _on_rbd_snapshots(self, volume: Volume, reason: Reason) -> tuple[str, ...]:
        """Only a person can know whether a snapshot that is no leftover is needed."""
        survey, [image] = self._survey, self._named.of(volume)
        found = survey.need(survey.descriptions)[image]
        if not survey.addresses or not found:
            return ()
        by_name, pool = f"--image={image.name}", survey.pool_names[image.pool_key]
        if reason is Reason.HAS_RBD_SNAPSHOT:
            return rbd_commands(image, pool, survey.addresses, [("snap ls", [by_name, "--all"])])
        return rbd_commands(
            image, pool, survey.addresses, remove_snapshots(by_name, found.snapshots)
        )

    @functools.cached_property
    def _named(self) -> VolumeImages:
        return VolumeImages(self._survey.images or (), self._survey.configuration.name_template)
