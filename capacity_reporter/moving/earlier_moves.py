"""What earlier moves have left, whoever made them and whether or not they were followed.

Nothing is stored between runs, so this goes by Cinder's records and Ceph's images alone.
"""

from collections.abc import Iterator, Sequence
from operator import methodcaller

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.moving import outcomes
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.owners import VolumeImages
from capacity_reporter.survey.value import Survey
from capacity_reporter.watch.details import find_images, with_any_key

_RECOVERY = "Attach it nowhere, and remove nothing, before you read Recovery in docs/rebalance.md."


class EarlierMoves:
    def __init__(self, surveyor: Surveyor, survey: Survey) -> None:
        self._cinder, self._sessions = surveyor.cinder, surveyor.watcher.sessions
        self._volumes, self._template = (
            survey.need(survey.volumes),
            survey.configuration.name_template,
        )
        self._named = VolumeImages(survey.need(survey.images), self._template)
        self._pools = {
            key: name
            for key, name in survey.pool_names.items()
            if key[1] in survey.reports[key[0]].counts
        }
        self._homes = survey.counted_homes(survey.need(survey.backends).homes)
        self._targets = {v.migration_target_of: v for v in self._volumes if v.migration_target_of}

    def faults(self) -> Iterator[tuple[str, str]]:
        """The id of each volume that a move has not left as it should be, and what to do."""
        for volume in self._volumes:
            has_moved = volume.migration_status or volume.status == "retyping"
            if not has_moved or volume.migration_target_of or volume.status == "deleting":
                continue
            if self._fault(volume, self._named.of(volume)):
                # The survey is not of one moment, and a move may have ended in the course of it.
                now = self._cinder.volume(volume.id)
                names = [self._template % volume.name_id]
                found = find_images(self._sessions, self._pools, names)
                if now == volume and (fault := self._fault(volume, found)):
                    yield volume.id, fault

    def _fault(self, volume: Volume, images: Sequence[ImageRecord]) -> str | None:
        if not (home := self._homes.get(volume.service)):
            return None
        # One in another cluster may be a mirror.
        images = [image for image in images if image.fsid == home[0]]
        own = next((image for image in images if image.pool_id == home[1]), None)
        if own and volume.migration_status != "success" and (copy := self._copy_of(volume, own)):
            return self._after_copy(volume, own, copy)
        if volume.is_moving and any(map(self._is_open, images)):
            # Cinder is still copying it.
            return None
        where = " and ".join(map(self._spec, images))
        if not own:
            found = f"only {where}" if images else "no image"
            return f"Cinder has it in pool {self._pools[home]}, and Ceph has {found}. {_RECOVERY}"
        return f"It has two images, {where}. {_RECOVERY}" if len(images) > 1 else None

    def _copy_of(self, volume: Volume, own: ImageRecord) -> ImageRecord | None:
        """That of a move through Nova or a host, which has another name."""
        if target := self._targets.get(volume.id):
            return next(iter(self._named.of(target)), None)
        if not volume.is_attached or self._is_open(own):
            return None
        # Cinder forgets a target volume, even one that the guest has switched to.
        unclaimed = self._named.by_name_id.keys() - {each.name_id for each in self._volumes}
        orphans = (image for id_ in sorted(unclaimed) for image in self._named.by_name_id[id_])
        alike = (i for i in orphans if (i.place, i.size_bytes) == (Place.LISTED, own.size_bytes))
        return next(filter(self._is_open, alike), None)

    def _after_copy(self, volume: Volume, own: ImageRecord, copy: ImageRecord) -> str | None:
        is_open = {self._spec(image): self._is_open(image) for image in (own, copy)}
        if volume.is_moving and all(is_open.values()):
            # The copy is still running.
            return None
        # After a late failure the attachment may have gone over to the target, or be gone.
        target = self._targets.get(volume.id, volume)
        server_id = next(filter(None, (*volume.server_ids, *target.server_ids)), None)
        if server_id or is_open[self._spec(copy)]:
            return outcomes.after_live_copy(is_open, server_id or "that has it", has_ended=False)
        return outcomes.after_generic_copy(self._spec(own), self._spec(copy), has_ended=False)

    def _spec(self, image: ImageRecord) -> str:
        return f"{self._pools[image.pool_key]}/{image.name}"

    def _is_open(self, image: ImageRecord) -> bool:
        count = methodcaller("count_watchers", self._pools[image.pool_key], image.name)
        return bool(with_any_key(self._sessions(image.fsid), count))
