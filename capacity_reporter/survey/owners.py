"""The one match of an image to its owner."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume, VolumeSnapshot
from capacity_reporter.model.holdings import Backup, GlanceImage
from capacity_reporter.model.nova import Server
from capacity_reporter.survey.names import Kind, Named, Names, backup_of
from capacity_reporter.text import UUID

if TYPE_CHECKING:
    from capacity_reporter.survey.value import Survey

Record = Volume | Server | GlanceImage | Backup


class VolumeImages:
    """The images that are named like a volume, in any pool, and in the trash too."""

    def __init__(self, images: Iterable[ImageRecord], name_template: str) -> None:
        # The whole name must fit, unlike those of backups, `.deleted` parents and Nova's disks.
        before, _, after = name_template.partition("%s")
        pattern = re.compile(f"{re.escape(before)}({UUID.pattern}){re.escape(after)}")
        by_name_id = defaultdict(list)
        for image in images:
            if not image.namespace and (found := pattern.fullmatch(image.name)):
                by_name_id[found[1]].append(image)
        self.by_name_id: dict[str, list[ImageRecord]] = dict(by_name_id)

    def of(self, volume: Volume, place: Place = Place.LISTED) -> list[ImageRecord]:
        """A healthy volume has one that is listed, and none elsewhere."""
        return [image for image in self.by_name_id.get(volume.name_id, ()) if image.place is place]


def check_template(survey: "Survey") -> None:
    """Refuse a survey in which no volume has an image of the expected name, and one has another."""
    template, images = survey.configuration.name_template, survey.images or ()
    name_ids = {volume.name_id for volume in survey.volumes or ()}
    other = None
    # A backup is named after its volume, whatever the template.
    for name in (image.name for image in images if name_ids and ".backup." not in image.name):
        if (found := UUID.search(name)) and found[0] in name_ids:
            if name.removesuffix(".deleted") == template % found[0]:
                return
            if not name.startswith(template % found[0]):
                other = name.replace(found[0], "%s")
    if other:
        raise ConfigurationError(
            f"volumes' images are named like {other}, not {template}; give a --config-file that "
            "sets Cinder's volume_name_template"
        )


class Owner(NamedTuple):
    # By the image's name, whether or not OpenStack knows it.
    kind: Kind
    # What OpenStack keeps the image for. None if it lists no such thing, or was not asked.
    record: Record | None = None

    @property
    def id(self) -> str | None:
        return self.record.id if self.record else None

    @property
    def project_id(self) -> str | None:
        return (self.record.project_id or None) if self.record else None


def is_known_by_its_snapshots(image: ImageRecord) -> bool:
    """Whether `Owners` may need its description."""
    return image.name.endswith(".deleted") or ".backup." in image.name


class Owners:
    """Finds the volume, server, backup or Glance image that an RBD image belongs to.

    It uses whichever of `OWNER_PARTS` the survey has.
    """

    def __init__(self, survey: "Survey") -> None:
        self.names, self._descriptions = (
            Names(survey.configuration.name_template),
            survey.descriptions or {},
        )
        self._found: dict[ImageRecord, Owner] = {}
        self._volumes = {volume.name_id: volume for volume in survey.volumes or ()}
        self._servers = {each.id: each for each in survey.compute.servers} if survey.compute else {}
        self._glance_images = {
            name: each
            for each in survey.glance_images or ()
            for name in (each.id, *each.other_rbd_names)
        }
        self._backups = {backup.id: backup for backup in survey.backups or ()}
        self._backups_by_volume = {backup.volume_id: backup for backup in survey.backups or ()}
        self._snapshots = {snapshot.id: snapshot for snapshot in survey.volume_snapshots or ()}
        self._deleted = {
            self.names.of(image).id: image
            for image in survey.images or ()
            if image.name.endswith(".deleted")
        }

    def of(self, image: ImageRecord) -> Owner:
        if (owner := self._found.get(image)) is None:
            owner = self._found[image] = self._find(image)
        return owner

    def _find(self, image: ImageRecord) -> Owner:
        named = self.names.of(image)
        # Before the names, as Cinder's template may be a bare id too.
        if not image.namespace and (glance_image := self._glance_images.get(image.name)):
            owner = Owner(Kind.IMAGE, glance_image)
        else:
            owner = Owner(named.kind, self._record(image, named))
        return owner if image.place is Place.LISTED else Owner(Kind.TRASH, owner.record)

    def of_snapshot(self, name: str) -> VolumeSnapshot | Backup | Volume | None:
        """Cinder's snapshot, or the backup or the clone that it was taken for."""
        if backup_id := backup_of(name):
            return self._backups.get(backup_id)
        if clone_id := self.names.clone_of(name):
            return self._volumes.get(clone_id)
        # So that it works with any `snapshot_name_template`.
        return next(filter(None, map(self._snapshots.get, UUID.findall(name))), None)

    def _record(self, image: ImageRecord, named: Named) -> Record | None:
        if named.kind is Kind.VOLUME:
            volume = self._volumes.get(named.id)
            return volume or (self._heir(image) if named.is_deleted else None)
        if named.kind is Kind.BACKUP:
            return self._backups.get(named.id) or self._later_backup(image, named)
        return self._servers.get(named.id) if named.kind is Kind.SERVER else None

    def _heir(self, deleted: ImageRecord) -> Volume | None:
        """The first volume that a deleted one is kept for, also through other deleted ones."""
        queue, seen = [deleted], {deleted}
        for image in queue:
            for clone_id in filter(None, map(self.names.clone_of, self._snapshot_names(image))):
                if clone_id in self._volumes:
                    return self._volumes[clone_id]
                if (clone := self._deleted.get(clone_id)) and clone not in seen:
                    seen.add(clone)
                    queue.append(clone)
        return None

    def _later_backup(self, base: ImageRecord, named: Named) -> Backup | None:
        """A base keeps the name of its first backup for as long as an increment is in it."""
        if ids := list(filter(None, map(backup_of, self._snapshot_names(base)))):
            return next(filter(None, map(self._backups.get, ids)), None)
        return None if named.id else self._backups_by_volume.get(named.volume_id)

    def _snapshot_names(self, image: ImageRecord) -> list[str]:
        found = self._descriptions.get(image)
        return [snapshot.name for snapshot in found.snapshots] if found else []
