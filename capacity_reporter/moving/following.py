"""Following one move in Ceph and Cinder, and saying what came of it."""

import time
from collections.abc import Iterator, Mapping

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.description import Description
from capacity_reporter.moving import outcomes
from capacity_reporter.moving.clearance import Clearance
from capacity_reporter.moving.mover import Afterwards
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.settings import service_of
from capacity_reporter.survey.value import Configuration
from capacity_reporter.text import human_bytes
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.plan import Move
from capacity_reporter.watch.details import find_images, locate, read_descriptions, with_any_key

# For Cinder to remove the copy of a move that failed. It gives up on a busy image well before.
_CLEAN_UP_SECONDS = 45


class FollowedMove:
    """Watches one move from its check to its end, to tell how far it is and how it went."""

    def __init__(
        self,
        move: Move,
        clearance: Clearance,
        volumes: Mapping[str, Volume],
        surveyor: Surveyor,
        configuration: Configuration,
    ) -> None:
        """`volumes` are those that the check saw: this one, and its clones, which were whole."""
        self._move, self._clearance, self._source = move, clearance, clearance.image
        self._surveyor, self._cinder = surveyor, surveyor.cinder
        self._sessions, self._template = surveyor.watcher.sessions, configuration.name_template
        self._copies_clones = service_of(move.source) in (configuration.copying_clones or ())
        self._before, self._known = volumes[move.volume_id], volumes.keys()
        self._destinations = {service_of(to.name): to for to in clearance.destinations}
        self._swaps = surveyor.nova.swaps(move.server_id) if move.server_id else frozenset()
        # The guest goes on writing to the source, so this rises during a live move.
        self._expected_bytes = clearance.copy_bytes
        # Cinder forgets a target volume, even one whose image it could not remove.
        self._target: Volume | None = None
        self._failed_at: float | None = None

    def progress(self) -> int | None:
        """The bytes that have arrived, if the copy has an object map."""
        if not self._clearance.is_by_driver:
            self._target = self._target or self._cinder.target_of(self._move.volume_id)
            source = self._describe(self._source) if self._move.stays_thin else None
            # A source that has lost its object map would pass for fully written.
            if source and source.written_bytes is not None:
                self._expected_bytes = source.flat_bytes
        copy = self._copy()
        found = copy and self._describe(copy[0])
        return found.written_bytes if found else None

    def clones(self) -> Iterator[tuple[str, bool]]:
        """What came of each clone that began after the last look, and whether that is a fault."""
        for clone in self._cinder.clones_of(self._move.volume_id):
            is_later = clone.service in self._destinations
            if clone.id in self._known or is_later or clone.migration_target_of:
                continue
            began = f"Its clone {clone.id} began during the move"
            if clone.status.startswith("error"):
                yield f"{began}, and failed. Its owner can delete it and clone again.", False
            elif self._copies_clones and clone.backend:
                # Only if someone has enabled the backend since the check.
                yield (
                    f"{began}, and is suspect: it may lack data, whatever Cinder calls it. Have "
                    "its owner delete it and clone again.",
                    True,
                )
            elif clone.status == "creating":
                yield f"{began}. It is whole once Cinder calls it available.", False
            else:
                yield f"{began}, and is whole.", False

    def aftermath(self, volume: Volume | None) -> Afterwards | None:
        """Once Cinder says that it has moved, or no longer has it. None while it still tidies."""
        if not volume:
            return Afterwards(tuple(text for text, is_fault in self.clones() if is_fault))
        # Cinder swaps the two volumes' records, says so, and only then removes the old image.
        if not self._clearance.is_by_driver and (
            volume.migration_status != "success" or self._cinder.is_removing_source(self._before)
        ):
            return None
        faults, remarks = list[str](), list[str]()
        for text, is_fault in self.clones():
            (faults if is_fault else remarks).append(text)
        if not (to := self._destinations.get(volume.service)):
            return Afterwards((*faults, f"Cinder chose {volume.backend}, which was not checked."))
        if self._clearance.is_by_driver and volume.name_id != self._before.name_id:
            faults.append(
                "It was attached just as the move began, or the driver declined the copy, so "
                "Cinder copied it in another way, which may have written it in full."
            )
        for fault, remark in (self._at_destination(volume, to), self._at_source(to)):
            faults += filter(None, [fault])
            remarks += filter(None, [remark])
        return Afterwards(tuple(faults), " ".join(remarks))

    def wreckage(self, has_ended: bool) -> str | None:
        """Where the data is, after a move that failed or hangs. None while Cinder still tidies."""
        clearance, move = self._clearance, self._move
        if clearance.is_by_driver:
            return outcomes.after_driver_s_copy(clearance, has_ended)
        self._target = self._target or self._cinder.target_of(move.volume_id)
        copy, self._failed_at = self._copy(), self._failed_at or time.monotonic()
        if has_ended and copy and time.monotonic() - self._failed_at < _CLEAN_UP_SECONDS:
            return None
        target = copy and f"{copy[1].image_pool.name}/{copy[0].name}"
        if not move.server_id:
            return outcomes.after_generic_copy(clearance.source_image, target, has_ended)
        if has_ended and not self._surveyor.nova.swaps(move.server_id) - self._swaps:
            return outcomes.NOVA_WAS_NOT_ASKED
        images = {
            spec: self._is_open(spec) for spec in filter(None, (clearance.source_image, target))
        }
        return outcomes.after_live_copy(images, move.server_id, has_ended)

    def _copy(self) -> tuple[ImageRecord, Destination] | None:
        named = self._before if self._clearance.is_by_driver else self._target
        for to in self._destinations.values() if named else ():
            if named and (image := self._find(named, to)):
                return image, to
        return None

    def _at_destination(self, volume: Volume, to: Destination) -> tuple[str, str]:
        """A fault and a remark, either of which may be empty."""
        image, source = self._find(volume, to), self._source
        spec = f"{to.image_pool.name}/{self._template % volume.name_id}"
        if image == source:
            return "", ""
        if image and image.data_pool_key != to.key:
            return f"Its data did not go to pool {to.pool.name}, as the plan expected.", ""
        if image and image.size_bytes == source.size_bytes:
            if not self._move.stays_thin:
                return "", f"It may be written in full now. {outcomes.how_to_thin(spec)}"
            found = self._describe(image)
            # A detached volume's owner may have begun to write, and the driver's copy is sparse.
            arrived = found.written_bytes if found and self._move.server_id else 0
            return outcomes.thickness(spec, source.size_bytes, self._expected_bytes, arrived), ""
        # It is unlocked again, so its owner may have extended or deleted it already.
        now = self._cinder.volume(volume.id)
        if not now or now.status in ("deleting", "extending") or now.is_moving:
            return "", ""
        if now.backend != volume.backend or (image and now.size_bytes > self._before.size_bytes):
            return "", ""
        if not image:
            return f"Cinder says that it has moved, but there is no image {spec}.", ""
        sizes = map(human_bytes, (image.size_bytes, source.size_bytes))
        return "Its new image has {}, where the old one had {}.".format(*sizes), ""

    def _at_source(self, to: Destination) -> tuple[str, str]:
        source, spec = self._source, self._clearance.source_image
        if self._clearance.is_by_driver and to.lists(source):
            return "", ""
        name, place = locate(self._sessions, source) or (source.name, Place.REMOVING)
        if place is Place.REMOVING:
            return "", ""
        if place is not Place.TRASH:
            return f"Its old image is still there, as {spec.removesuffix(source.name)}{name}.", ""
        found = self._describe(source)
        if self._clearance.leaves_trash and not (found and found.snapshots):
            return "", "Its old image is in the trash."
        return (
            f"Its old image {spec} is in the trash, and frees nothing yet. Either cinder-volume "
            "has rbd_move_to_trash_on_remove, or a snapshot was taken during the move, which the "
            "copy lacks."
        ), ""

    def _find(self, volume: Volume, to: Destination) -> ImageRecord | None:
        pool, name = (to.key[0], to.image_pool.id), self._template % volume.name_id
        return next(iter(find_images(self._sessions, [pool], [name])), None)

    def _describe(self, image: ImageRecord) -> Description | None:
        return read_descriptions(self._sessions, [image])[image]

    def _is_open(self, spec: str) -> bool:
        pool, _, name = spec.rpartition("/")
        keys = self._sessions(self._source.fsid)
        return bool(with_any_key(keys, lambda key: key.count_watchers(pool, name)))
