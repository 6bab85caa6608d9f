"""What in OpenStack may need a thing, although the thing's own record does not say so."""

from collections import defaultdict
from collections.abc import Iterator

from capacity_reporter.model.cinder import Volume
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.text import some_of
from capacity_reporter.views.reclaim.finding import OF_VOLUMES, Leftover
from capacity_reporter.views.reclaim.suspects import Suspect

_SERVICES = {Part.COMPUTE: "Nova", Part.GLANCE_IMAGES: "Glance", Part.BACKUPS: "The backup service"}
# A server may have any volume, and Glance may keep an image under any name.
_USUAL = (Part.COMPUTE, Part.GLANCE_IMAGES)
_TO_ASK: dict[Leftover, tuple[Part, ...]] = {
    # Cinder made these for itself, under names that nothing else is given.
    Leftover.DELETED_PARENT: (),
    Leftover.CLONE_SNAPSHOT: (),
    Leftover.BACKUP_SNAPSHOT: (),
    Leftover.UNLISTED_SNAPSHOT: (Part.GLANCE_IMAGES,),
    Leftover.STUCK_SNAPSHOT: (Part.GLANCE_IMAGES,),
    Leftover.EXPIRED_TRASH: tuple(_SERVICES),
    Leftover.WAITING_TRASH: tuple(_SERVICES),
}


class Holders:
    def __init__(self, survey: Survey) -> None:
        self._owners = survey.owners
        self._unread = {part for part in _SERVICES if not survey.has([part])}
        # By the id of a volume, a snapshot or a Glance image.
        self._held: dict[str, list[str]] = defaultdict(list)
        # Cinder shows no attachment of a shelved server, nor one that was reset.
        for server in survey.compute.servers if survey.compute else ():
            for id_ in server.volume_ids:
                self._held[id_].append(f"server {server.name} ({server.id})")
        volume_of = {each.id: each.volume_id for each in survey.volume_snapshots or ()}
        images = {f"image-{image.id}": image for image in survey.glance_images or ()}
        for image in images.values():
            for id_ in image.made_of:
                for held in {id_, volume_of.get(id_, id_)}:
                    self._held[held].append(f"image {image.name} ({image.id})")
        for volume in survey.volumes or ():
            # As in Glance's Cinder store, whose locations may be hidden.
            if stored := images.get(volume.name):
                self._held[volume.id].append(f"image {stored.name} ({stored.id})")
            source = volume.source_volume_id or volume_of.get(volume.source_snapshot_id or "")
            if source and volume.status == "creating":
                for held in {source, volume.source_snapshot_id or source}:
                    self._held[held].append(f"volume {volume.id}, which is being made from it")

    def of(self, suspect: Suspect) -> Iterator[str]:
        """A sentence on what needs it, and on each service that could not say."""
        for part in _TO_ASK.get(suspect.leftover, _USUAL):
            if part in self._unread:
                yield f"{_SERVICES[part]} was not read, so it is unknown whether that needs it."
        if holders := self._held.get(self._id_of(suspect) or ""):
            yield f"It is needed by {some_of(list(dict.fromkeys(holders)), 3)}."

    def _id_of(self, suspect: Suspect) -> str | None:
        if suspect.snapshot:
            is_listed = suspect.leftover is Leftover.STUCK_SNAPSHOT
            record = self._owners.of_snapshot(suspect.snapshot.name) if is_listed else None
            return record.id if record else None
        # A stray copy of a volume is not the image that its server uses.
        is_stray = isinstance(suspect.owner, Volume) and suspect.leftover not in OF_VOLUMES
        if is_stray or suspect.leftover is Leftover.DELETED_PARENT:
            return None
        return suspect.owner.id if suspect.owner else self._owners.names.of(suspect.image).id
