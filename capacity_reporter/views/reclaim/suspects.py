"""What one reading of a cloud suggests could be freed. `judge` judges it, after a recheck."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume, VolumeSnapshot
from capacity_reporter.model.description import Description, RbdSnapshot, SnapshotKind
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.model.nova import Server
from capacity_reporter.survey.names import Kind, backup_of
from capacity_reporter.survey.owners import Record, check_template
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.reclaim.finding import Leftover

_DAY_SECONDS = 24 * 3600
# A file system never touches quite all of its disk.
_FULLY_WRITTEN = 0.95
_STUCK = timedelta(days=7)
# A server in error may have failed in the middle of one.
_RESIZING = ("RESIZE", "VERIFY_RESIZE", "REVERT_RESIZE", "MIGRATING", "ERROR", "UNKNOWN")
_UNKNOWN = {
    Kind.VOLUME: Leftover.UNKNOWN_VOLUME,
    Kind.SERVER: Leftover.UNKNOWN_SERVER,
    Kind.IMAGE: Leftover.UNKNOWN_IMAGE,
    Kind.BACKUP: Leftover.UNKNOWN_BACKUP,
}


# Not frozen, which would make a hundred thousand of them take three times as long.
@dataclass(eq=False, slots=True)
class Suspect:
    leftover: Leftover
    image: ImageRecord
    description: Description
    owner: Record | None = None
    # None if it is the whole image.
    snapshot: RbdSnapshot | None = None
    # What no listing had. It is a finding only if each service confirms that.
    unlisted: tuple[tuple[Kind, str], ...] = ()

    @property
    def snapshots(self) -> tuple[RbdSnapshot, ...]:
        """Those that would go."""
        return (self.snapshot,) if self.snapshot else self.description.snapshots


def _keeps_its_image(volume: Volume) -> bool:
    """A shelved server's is `reserved`. A move's target is not at rest, even if it is stuck."""
    return volume.status in ("available", "in-use", "reserved") and not volume.is_moving


def claimed_ids(volumes: Iterable[Volume]) -> set[str]:
    """Those that a volume's image may be named by. A move swaps the two ids of two volumes."""
    return {id_ for v in volumes for id_ in (v.name_id, v.name_id if _keeps_its_image(v) else v.id)}


def last_change(volume: Volume, description: Description) -> float | None:
    """In seconds since 1970. An attach, a detach and a new snapshot are changes too."""
    recorded = volume.updated_at or volume.created_at
    snapshots = [s.created_at or 0 for s in description.snapshots if s.kind is SnapshotKind.USER]
    return max(recorded.timestamp(), description.modified_at or 0, *snapshots) if recorded else None


class Suspects:
    """Nothing that depends on a service is a suspect if the survey lacks that service's listing."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self.owners = survey, survey.owners
        images, volumes = survey.need(survey.images), survey.need(survey.volumes)
        survey.need(survey.volume_snapshots)
        check_template(survey)
        self._volumes, self._claimed = {v.id: v for v in volumes}, claimed_ids(volumes)
        self._busy = claimed_ids(volume for volume in volumes if not _keeps_its_image(volume))
        self._described = {
            i: found for i, found in survey.need(survey.descriptions).items() if found
        }
        self._clones: dict[tuple[str, int, str, int], list[ImageRecord]] = defaultdict(list)
        for image, found in self._described.items():
            if parent := found.parent:
                self._clones[
                    image.fsid, parent.pool_id, parent.image_id, parent.snapshot_id
                ].append(image)
        listed = [image for image in images if image.place is Place.LISTED]
        self.copy_counts = Counter((image.namespace, image.name) for image in listed)
        self._listed = {(image.fsid, image.pool_id, image.name) for image in listed}
        keys = survey.pool_keys
        homes = survey.need(survey.backends).homes
        self._homes = {backend: keys[pool] for backend, pool in homes.items() if pool in keys}
        self._cinder_pools = set(self._homes.values())
        self.own_pools = self._cinder_pools | {
            i.pool_key for i in listed if self.owners.of(i).record
        }
        servers = survey.compute.servers if survey.compute else ()
        self._glance_ids = {each.id for each in survey.glance_images or ()}
        self._booted_from = {server.image_id for server in servers}
        self._shelved = {server.id for server in servers if server.status.startswith("SHELVED")}

    def leftovers(self) -> Iterator[Suspect]:
        """Those that need a recheck."""
        for image, found in self._settled():
            owner = self.owners.of(image)
            if owner.kind is Kind.TRASH:
                yield from self._of_trash(image, found)
            elif self._is_deleted(image):
                yield from self._of_deleted_volume(image, found)
            elif isinstance(owner.record, Volume):
                yield from self._of_volume(image, found, owner.record)
            elif isinstance(owner.record, GlanceImage):
                yield from self._of_glance_image(image, found, owner.record)
            elif isinstance(owner.record, Server):
                yield from _resize_snapshots(image, found, owner.record)
            elif not owner.record:
                yield from self._of_stranger(image, found)

    def volumes(self, idle_days: int) -> Iterator[Suspect]:
        """Those that Cinder lists. It checks for itself whether one can be deleted."""
        idle_since = self._survey.taken_at.timestamp() - idle_days * _DAY_SECONDS
        for image, found in self._settled():
            kind, volume = self.owners.of(image)
            if kind is not Kind.VOLUME or not isinstance(volume, Volume):
                continue
            if volume.is_moving or self._is_deleted(image) or not self._is_own(image, volume):
                continue
            if volume.status.startswith("error"):
                yield Suspect(Leftover.ERROR_VOLUME, image, found, volume)
                continue
            # The record that a live move leaves may name the image that the guest still needs.
            is_of_a_move = volume.migration_status == "deleting"
            if volume.status == "deleting" and not is_of_a_move and self._is_stuck(volume):
                yield Suspect(Leftover.STUCK_VOLUME, image, found, volume)
                continue
            # Those of Cinder's image cache and of Glance's Cinder store are meant to lie still.
            is_free = volume.status == "available" and not volume.holds_an_image
            changed_at = last_change(volume, found)
            if is_free and not volume.is_attached and changed_at and changed_at <= idle_since:
                yield Suspect(Leftover.IDLE_VOLUME, image, found, volume)
            if (found.written_bytes or 0) >= _FULLY_WRITTEN * found.size_bytes > 0:
                yield Suspect(Leftover.FULLY_WRITTEN, image, found, volume)

    def clones(self, image: ImageRecord, snapshot: RbdSnapshot) -> Sequence[ImageRecord]:
        """Those in the pools that were counted. Only Ceph can say that there is no other."""
        return self._clones.get((image.fsid, image.pool_id, image.id, snapshot.id), ())

    def _settled(self) -> Iterator[tuple[ImageRecord, Description]]:
        """Without those that Ceph is removing, or migrating."""
        for image, found in self._described.items():
            if image.place is not Place.REMOVING and "migrating" not in found.features:
                yield image, found

    def _is_deleted(self, image: ImageRecord) -> bool:
        return image.name.endswith(".deleted") and self.owners.names.of(image).is_deleted

    def _is_own(self, image: ImageRecord, volume: Volume) -> bool:
        home = self._homes.get(volume.service)
        return home == image.pool_key if home else self.copy_counts["", image.name] == 1

    def _is_needed(self, image: ImageRecord, snapshot: RbdSnapshot) -> bool:
        """Whether it has a clone that is not itself deleted, which saves asking Ceph."""
        clones = self.clones(image, snapshot)
        is_living = (each.place is Place.LISTED and not self._is_deleted(each) for each in clones)
        return snapshot.child_count > len(clones) or any(is_living)

    def _of_trash(self, image: ImageRecord, found: Description) -> Iterator[Suspect]:
        entry, now = found.trashed, self._survey.taken_at.timestamp()
        if entry and entry.is_by_user:
            kind = Leftover.EXPIRED_TRASH if entry.deferred_until <= now else Leftover.WAITING_TRASH
            yield Suspect(kind, image, found, self.owners.of(image).record)

    def _of_deleted_volume(self, image: ImageRecord, found: Description) -> Iterator[Suspect]:
        if self.owners.names.of(image).id in self._claimed:
            return
        heir = self.owners.of(image).record
        spare = list(self._clone_snapshots(image, found, heir))
        yield from spare
        taken = [each for each in found.snapshots if self.owners.names.clone_of(each.name)]
        if len(spare) == len(taken) and not any(self._is_needed(image, s) for s in found.snapshots):
            yield Suspect(Leftover.DELETED_PARENT, image, found, heir)

    def _clone_snapshots(
        self, image: ImageRecord, found: Description, owner: Record | None
    ) -> Iterator[Suspect]:
        for snapshot in _of_users(found):
            clone_id = self.owners.names.clone_of(snapshot.name)
            # Cinder takes the snapshot first, and then makes the clone.
            if clone_id and clone_id not in self._busy and not self._is_needed(image, snapshot):
                yield Suspect(Leftover.CLONE_SNAPSHOT, image, found, owner, snapshot)

    def _of_volume(
        self, image: ImageRecord, found: Description, volume: Volume
    ) -> Iterator[Suspect]:
        if volume.name_id in self._busy:
            return
        if not self._is_own(image, volume):
            home = self._homes.get(volume.service)
            # A copy in another cluster may be a mirror.
            if home and home[0] == image.fsid and (*home, image.name) in self._listed:
                yield Suspect(Leftover.UNKNOWN_VOLUME, image, found, volume)
            return
        if volume.holds_an_image and volume.status == "available":
            yield from self._of_cache_volume(image, found, volume)
        if not found.snapshots:
            return
        yield from self._clone_snapshots(image, found, volume)
        for snapshot in _of_users(found):
            record = self.owners.of_snapshot(snapshot.name)
            if isinstance(record, VolumeSnapshot) and self._is_stuck(record):
                yield Suspect(Leftover.STUCK_SNAPSHOT, image, found, volume, snapshot)
            if record or self.owners.names.clone_of(snapshot.name):
                continue
            if not (backup_id := backup_of(snapshot.name)):
                yield Suspect(Leftover.UNLISTED_SNAPSHOT, image, found, volume, snapshot)
            elif self._survey.backups is not None:
                unlisted = ((Kind.BACKUP, backup_id),)
                yield Suspect(Leftover.BACKUP_SNAPSHOT, image, found, volume, snapshot, unlisted)

    def _of_cache_volume(
        self, image: ImageRecord, found: Description, volume: Volume
    ) -> Iterator[Suspect]:
        image_id = volume.name.removeprefix("image-")
        if self._survey.glance_images is not None and image_id not in self._glance_ids:
            unlisted = ((Kind.IMAGE, image_id),)
            yield Suspect(Leftover.CACHE_VOLUME, image, found, volume, unlisted=unlisted)

    def _is_stuck(self, record: Volume | VolumeSnapshot) -> bool:
        if record.status not in ("deleting", "error", "error_deleting") or not record.updated_at:
            return False
        return self._survey.taken_at - record.updated_at >= _STUCK

    def _of_glance_image(
        self, image: ImageRecord, found: Description, record: GlanceImage
    ) -> Iterator[Suspect]:
        # A shelved server has no other copy of its disk. Nova may have left it out of its listing.
        is_shelved = record.server_id in self._shelved or record.name.endswith("-shelved")
        if (
            self._survey.compute
            and record.status in ("active", "deactivated")
            and not (is_shelved or record.id in self._booted_from)
            # Glance would delete its copies in other stores too.
            and self.copy_counts["", image.name] == record.store_count == 1
            and not any(s.child_count or self.clones(image, s) for s in found.snapshots)
        ):
            yield Suspect(Leftover.UNCLONED_IMAGE, image, found, record)

    def _of_stranger(self, image: ImageRecord, found: Description) -> Iterator[Suspect]:
        survey, named = self._survey, self.owners.names.of(image)
        if named.kind is Kind.OTHER:
            if image.pool_key in self._cinder_pools:
                yield Suspect(Leftover.OTHER_IMAGE, image, found)
            return
        unlisted = [(named.kind, named.id)] if named.id else []
        if named.kind is Kind.BACKUP:
            increments = filter(None, (backup_of(snapshot.name) for snapshot in found.snapshots))
            unlisted += ((Kind.BACKUP, id_) for id_ in increments)
        elif named.kind is Kind.VOLUME and named.id == image.name:
            # With a template of `%s`, Glance's images have the same names.
            unlisted.append((Kind.IMAGE, named.id))
        listings = {
            Kind.SERVER: survey.compute,
            Kind.IMAGE: survey.glance_images,
            Kind.BACKUP: survey.backups,
        }
        kinds = {named.kind, *(kind for kind, _ in unlisted)}
        if named.id not in self._claimed and all(
            listings.get(kind, ()) is not None for kind in kinds
        ):
            # It may be the old image of a volume that has moved, or a backup of one.
            former = self._volumes.get(named.volume_id or named.id)
            yield Suspect(_UNKNOWN[named.kind], image, found, former, unlisted=tuple(unlisted))


def _resize_snapshots(image: ImageRecord, found: Description, server: Server) -> Iterator[Suspect]:
    """Nova rolls the disk back to it if the resize is reverted."""
    if not server.task_state and server.status not in _RESIZING:
        for snapshot in _of_users(found):
            if snapshot.name == "nova-resize":
                yield Suspect(Leftover.RESIZE_SNAPSHOT, image, found, server, snapshot)


def _of_users(found: Description) -> Iterator[RbdSnapshot]:
    """Ceph looks after those of groups and mirrors itself."""
    return (snapshot for snapshot in found.snapshots if snapshot.kind is SnapshotKind.USER)
