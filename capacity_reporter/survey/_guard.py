"""The checks on each side of a move. They only read."""

from collections.abc import Iterator
from typing import NamedTuple

from capacity_reporter.cloud.mover import Aftermath
from capacity_reporter.cloud.records import NotYet, Volume, service_of
from capacity_reporter.driver import OpenedImage, Place
from capacity_reporter.planning.rebalance.backends import Destination
from capacity_reporter.planning.rebalance.plan import Move, Plan
from capacity_reporter.planning.rebalance.recheck import Clearance, Rechecker
from capacity_reporter.survey._before_move import FreshFacts
from capacity_reporter.survey._reading import Surveyor
from capacity_reporter.survey._value import Survey
from capacity_reporter.text import human_bytes
from capacity_reporter.watch.details import find_images, locate, read_descriptions, with_any_key
from capacity_reporter.watch.snapshot import ImageRecord

# A clone is `creating`. The others show, in the very last request, a move that has just begun.
_JUST_STARTED = ("creating", "maintenance", "retyping")


class _Before(NamedTuple):
    clearance: Clearance
    volume: Volume
    # The ids of its clones, all of which were whole.
    clones: frozenset[str]


class Guard:
    def __init__(self, plan: Plan, surveyor: Surveyor, survey: Survey) -> None:
        self._cinder, self._sessions = surveyor.cinder, surveyor.watcher.sessions
        self._template = survey.configuration.name_template
        self._fresh = FreshFacts(surveyor, survey)
        self._rechecker = Rechecker(plan, self._open_image)
        self._before: dict[str, _Before] = {}

    def clear(self, move: Move) -> Clearance:
        """Raises `Objection`. The request must follow at once."""
        facts = self._fresh.for_move_of(move.volume_id)
        clearance = self._rechecker.clear(move, facts)
        known = {volume.id: volume for volume in facts.volumes}
        # That took several requests. Only these three, and the move's own, are the open window.
        volume = self._cinder.volume(move.volume_id)
        started = self._cinder.migrating_volumes(with_targets=False)
        started += self._cinder.volumes_with_status(_JUST_STARTED)
        is_same = volume == known[move.volume_id]
        if not is_same or any(_is_news(each, known.get(each.id), move) for each in started):
            self.forget(move)
            raise NotYet("The cloud changed each time that the move was checked.")
        clones = (each.id for each in facts.volumes if each.source_volume_id == move.volume_id)
        self._before[move.volume_id] = _Before(clearance, known[move.volume_id], frozenset(clones))
        return clearance

    def forget(self, move: Move) -> None:
        self._rechecker.forget(move)

    def suspect_clones(self, move: Move) -> Iterator[str]:
        """A sentence on each clone that began after the last look, and before the volume moved."""
        known = self._before[move.volume_id].clones
        for clone in self._cinder.clones_of(move.volume_id):
            is_later = service_of(clone.backend or "") == service_of(move.destination)
            if clone.id not in known and not is_later and not clone.migration_target_of:
                yield (
                    f"Its clone {clone.id} is suspect: it began during the move, and may lack data "
                    "although Cinder calls it available. Have its owner delete it and clone again."
                )

    def aftermath(self, move: Move, volume: Volume | None) -> Aftermath:
        """Once Cinder says that the volume has moved, or no longer has it."""
        clearance, before, _ = self._before[move.volume_id]
        source, to = clearance.image, clearance.destination
        assert source
        assert to
        faults, remark = list(self.suspect_clones(move)), ""
        if volume:
            if volume.name_id != before.name_id:
                faults.append(
                    "It was attached just as the move began, or the driver declined the copy, so "
                    "Cinder copied it in another way, which may have written it in full."
                )
            faults += self._at_destination(volume, before, source, to)
        if volume and not to.lists(source):
            name, place = locate(self._sessions, source) or (source.name, Place.REMOVING)
            if place is Place.TRASH and clearance.leaves_trash and not self._has_snapshots(source):
                remark = "Its old image is in the trash."
            elif place is Place.TRASH:
                faults.append(
                    f"Its old image {clearance.source_image} is in the trash, and frees nothing "
                    "yet. Either cinder-volume has rbd_move_to_trash_on_remove, or a snapshot "
                    "was taken during the move, which the copy lacks."
                )
            elif place is not Place.REMOVING:
                pool = clearance.source_image.removesuffix(f"/{source.name}")
                faults.append(f"Its old image is still there, as {pool}/{name}.")
        return Aftermath(tuple(faults), remark)

    def _at_destination(
        self, volume: Volume, before: Volume, source: ImageRecord, to: Destination
    ) -> list[str]:
        name, pool = self._template % volume.name_id, to.image_pool
        found = find_images(self._sessions, [(to.key[0], pool.id)], [name])
        image = next(iter(found), None)
        if image and (image.fsid, image.data_pool_id) != to.key and not to.lists(source):
            return [f"Its data did not go to pool {to.pool.name}, as the plan expected."]
        if image and image.size_bytes == source.size_bytes:
            return []
        # It is unlocked again, so its owner may have extended or deleted it already.
        now = self._cinder.volume(volume.id)
        if not now or now.status in ("deleting", "extending") or now.is_migrating:
            return []
        if now.backend != volume.backend or (image and now.size_bytes > before.size_bytes):
            return []
        if not image:
            return [f"Cinder says that it has moved, but there is no image {pool.name}/{name}."]
        sizes = map(human_bytes, (image.size_bytes, source.size_bytes))
        return ["Its new image has {}, where the old one had {}.".format(*sizes)]

    def _has_snapshots(self, image: ImageRecord) -> bool:
        found = read_descriptions(self._sessions, [image])[image]
        return bool(found and found.snapshots)

    def _open_image(self, fsid: str, pool: str, name: str) -> OpenedImage | None:
        return with_any_key(self._sessions(fsid), lambda key: key.open_image(pool, name))


def _is_news(volume: Volume, as_checked: Volume | None, move: Move) -> bool:
    """Whether it is a clone of the volume, or a migration, that the check has not seen."""
    if volume.source_volume_id == move.volume_id:
        return True
    return volume.is_migrating and not (as_checked and as_checked.is_migrating)
