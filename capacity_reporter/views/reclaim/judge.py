"""Which suspects are findings, how sure that is, and what stands in the way of each."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from capacity_reporter.model.census import Place
from capacity_reporter.model.cinder import Volume, VolumeSnapshot
from capacity_reporter.model.description import Clone, RbdSnapshot, SnapshotKind
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.survey.names import backup_of
from capacity_reporter.survey.value import Survey
from capacity_reporter.text import some_of
from capacity_reporter.views.reclaim.finding import (
    IN_OPENSTACK,
    IN_TRASH,
    OF_VOLUMES,
    Confidence,
    Leftover,
)
from capacity_reporter.views.reclaim.holders import Holders
from capacity_reporter.views.reclaim.suspects import Suspect, Suspects

_LEAKS = (Leftover.DELETED_PARENT, Leftover.CLONE_SNAPSHOT, Leftover.BACKUP_SNAPSHOT)
# With a clone that stays, these are just as they should be.
_KEPT_FOR_CLONES = (
    Leftover.DELETED_PARENT,
    Leftover.CLONE_SNAPSHOT,
    Leftover.UNCLONED_IMAGE,
    Leftover.CACHE_VOLUME,
)
_DEAD = (Leftover.DELETED_PARENT, Leftover.EXPIRED_TRASH)
_TRIM = (
    "Have its owner run `fstrim` in the guest, which needs a disk that passes discards on. "
    "`rbd sparsify` frees what is only zeros. Its snapshots keep the old data either way."
)
_MAY_BE = {
    Leftover.EXPIRED_TRASH: "Someone may still mean to restore it.",
    Leftover.WAITING_TRASH: "Someone may still mean to restore it.",
    Leftover.RESIZE_SNAPSHOT: "It is the disk as it was before a resize, which may have failed.",
    Leftover.STUCK_VOLUME: "Look in the log of cinder-volume for why the delete did not end.",
    Leftover.STUCK_SNAPSHOT: "Ask its owner, and look in the log of cinder-volume for the cause.",
    Leftover.CACHE_VOLUME: "A user may have given that name to a volume of their own.",
    Leftover.UNLISTED_SNAPSHOT: "It may have been unmanaged on purpose, or be a backup tool's.",
    Leftover.UNKNOWN_VOLUME: "It may have been unmanaged on purpose, or be another cloud's.",
    Leftover.UNKNOWN_SERVER: "It may be another cloud's.",
    Leftover.UNKNOWN_IMAGE: "It may be another cloud's.",
    Leftover.UNKNOWN_BACKUP: "It may be another cloud's, or have been exported for a later import.",
    Leftover.OTHER_IMAGE: "Find out who made it.",
    Leftover.ERROR_VOLUME: "Ask its owner: its data may still be good.",
    Leftover.IDLE_VOLUME: "Ask its owner whether the data is still needed.",
    Leftover.UNCLONED_IMAGE: "Ask its owner: it may be a backup, or be kept to boot from later.",
    Leftover.FULLY_WRITTEN: _TRIM,
}


class Obstacle(NamedTuple):
    text: str
    # Whether no command may be given until it is out of the way.
    blocks: bool = True


class Judgement(NamedTuple):
    suspect: Suspect
    clones: Sequence[Clone]
    is_unused: bool
    # Whether a clone that stays reads from it, so that removing it frees nothing.
    is_held: bool

    @property
    def confidence(self) -> Confidence:
        if self.suspect.leftover is Leftover.WAITING_TRASH:
            return "waiting"
        return "unused" if self.is_unused else "ask"


class Judge:
    def __init__(self, survey: Survey) -> None:
        self._suspects, self._pools = Suspects(survey), survey.pool_names
        recheck = survey.need(survey.recheck)
        self._ties, self._gone = dict(recheck.ties), recheck.gone
        self.owners, self._holders = self._suspects.owners, Holders(survey)
        self._gives_commands = survey.addresses is not None
        # How many suspects were dropped because Ceph did not tell whether they have clones.
        self.untold_count = 0

    def judgements(self, idle_days: int) -> list[Judgement]:
        clones: dict[Suspect, list[Clone]] = {}
        for suspect in self._suspects.leftovers():
            if not self._is_confirmed(suspect):
                # A capture of 0.3.0 has no recheck of these, and gives no commands.
                if suspect.leftover is Leftover.WAITING_TRASH and not self._gives_commands:
                    clones[suspect] = list(self._counted_clones(suspect))
            elif (told := self._told_clones(suspect)) is None:
                self.untold_count += 1
            else:
                clones[suspect] = told
        clones |= {
            each: list(self._counted_clones(each)) for each in self._suspects.volumes(idle_days)
        }
        dead = self._dead(clones)
        judgements = []
        for suspect, own in clones.items():
            is_held = any((suspect.image.fsid, c.pool, c.id) not in dead for c in own)
            if not (is_held and suspect.leftover in _KEPT_FOR_CLONES):
                is_unused = suspect.leftover in _LEAKS and not any(self.obstacles(suspect, own))
                judgements.append(Judgement(suspect, own, is_unused, is_held))
        return list(_each_once(judgements))

    def _is_confirmed(self, suspect: Suspect) -> bool:
        image, ties = suspect.image, self._ties.get(suspect.image)
        return (
            ties is not None
            and (ties.name, ties.is_in_trash) == (image.name, image.place is Place.TRASH)
            and all(id_ in self._gone for _, id_ in suspect.unlisted)
        )

    def _told_clones(self, suspect: Suspect) -> list[Clone] | None:
        found: list[Clone] = []
        for snapshot in suspect.snapshots:
            told = self._ties[suspect.image].clones.get(snapshot.id)
            # A clone of the old format needs a protected snapshot, and the header counts the new.
            if told is None and (snapshot.is_protected or snapshot.child_count):
                return None
            found += told or ()
        return found

    def _counted_clones(self, suspect: Suspect) -> Iterator[Clone]:
        for snapshot in suspect.snapshots:
            known = self._suspects.clones(suspect.image, snapshot)
            for each in known:
                yield Clone(self._pools[each.pool_key], each.namespace, each.name, each.id)
            if snapshot.child_count > len(known):
                yield Clone("", "", "one in a pool that was not counted", "")

    def _dead(self, clones: dict[Suspect, list[Clone]]) -> set[tuple[str, str, str]]:
        """The deleted images that only other deleted images read from: by fsid, pool and id."""
        waiting = {
            (s.image.fsid, self._pools[s.image.pool_key], s.image.id): own
            for s, own in clones.items()
            if s.leftover in _DEAD and not self._is_missed(s)
        }
        dead: set[tuple[str, str, str]] = set()
        while more := [
            key
            for key, own in waiting.items()
            if key not in dead and all((key[0], c.pool, c.id) in dead for c in own)
        ]:
            dead.update(more)
        return dead

    def _is_missed(self, suspect: Suspect) -> bool:
        """Whether it is in the trash, though OpenStack has no other image for what it was."""
        image = suspect.image
        is_alone = not self._suspects.copy_counts[image.namespace, image.name]
        return image.place is Place.TRASH and suspect.owner is not None and is_alone

    def is_blocked(self, judgement: Judgement) -> bool:
        return any(each.blocks for each in self.obstacles(judgement.suspect, judgement.clones))

    def obstacles(self, suspect: Suspect, clones: Sequence[Clone]) -> Iterator[Obstacle]:
        yield from _unnameable(suspect)
        if suspect.leftover is not Leftover.FULLY_WRITTEN:
            yield from self._in_ceph(suspect, clones)
            yield from self._in_openstack(suspect)
            yield from map(Obstacle, self._holders.of(suspect))
        if suspect.leftover in _MAY_BE:
            yield Obstacle(_MAY_BE[suspect.leftover], blocks=False)

    def _in_ceph(self, suspect: Suspect, clones: Sequence[Clone]) -> Iterator[Obstacle]:
        found, ties = suspect.description, self._ties.get(suspect.image)
        is_openstack_s = suspect.leftover in OF_VOLUMES
        if clones:
            paths = ["/".join(filter(None, (c.pool, c.namespace, c.name))) for c in clones]
            yield Obstacle(f"Its clones must go first, also from the trash: {some_of(paths, 3)}.")
        if not ties and self._gives_commands:
            yield Obstacle("Ceph did not say whether a client has it open.")
        elif ties and ties.is_watched and not suspect.snapshot:
            yield Obstacle("A client has it open. `rbd status` says which.")
        elif ties and ties.is_watched and suspect.leftover is not Leftover.STUCK_SNAPSHOT:
            is_attached = isinstance(suspect.owner, Volume) and suspect.owner.is_attached
            yield Obstacle(
                f"{'The volume is attached' if is_attached else 'A client has the image open'}, "
                "and Ceph does not say which snapshot a client reads. Check that `rbd status` "
                "shows no client but the volume's own server.",
                blocks=False,
            )
        if found.is_mirrored and not is_openstack_s:
            yield Obstacle("The image is mirrored, so another site may depend on it.")
        if suspect.snapshot:
            return
        if found.is_in_group:
            yield Obstacle("It is in an RBD group, and Ceph does not remove such an image.")
        if found.snapshots and (
            own := sorted(
                {
                    s.kind.value
                    for s in found.snapshots
                    if s.kind not in (SnapshotKind.USER, SnapshotKind.TRASH)
                }
            )
        ):
            yield Obstacle(
                f"It has {' and '.join(own)} snapshots, which Ceph manages.", not is_openstack_s
            )

    def _in_openstack(self, suspect: Suspect) -> Iterator[Obstacle]:
        image, owner, leftover = suspect.image, suspect.owner, suspect.leftover
        if image.pool_key not in self._suspects.own_pools and not owner:
            yield Obstacle("This cloud lists nothing else in this pool.", blocks=False)
        if self._is_missed(suspect):
            yield Obstacle("OpenStack still lists what it was made for, so it may need restoring.")
        if leftover is Leftover.DELETED_PARENT:
            if others := [s.name for s in suspect.snapshots if self._is_foreign(s)]:
                yield Obstacle(f"It has other snapshots too: {some_of(others, 3)}.", blocks=False)
        elif leftover is Leftover.UNKNOWN_VOLUME and isinstance(owner, Volume):
            yield Obstacle(f"The volume itself has another image, on {owner.backend}.", False)
        elif isinstance(owner, GlanceImage) and owner.is_protected:
            yield Obstacle("It is protected in Glance.")
        elif leftover in OF_VOLUMES and isinstance(owner, Volume):
            yield from self._of_volume(suspect, owner)

    def _is_foreign(self, snapshot: RbdSnapshot) -> bool:
        return snapshot.kind is SnapshotKind.USER and not self.owners.names.clone_of(snapshot.name)

    def _of_volume(self, suspect: Suspect, volume: Volume) -> Iterator[Obstacle]:
        if volume.is_attached:
            yield Obstacle("It is still attached.")
        if volume.is_in_group:
            yield Obstacle("It is in a group of Cinder's, which it must leave first.")
        # Cinder removes those of backups itself.
        others = [
            each.name
            for each in suspect.snapshots
            if each.kind is SnapshotKind.USER
            and not backup_of(each.name)
            and not isinstance(self.owners.of_snapshot(each.name), VolumeSnapshot)
        ]
        if others:
            yield Obstacle(
                f"Cinder would keep its data while it has these snapshots: {some_of(others, 3)}."
            )


def _unnameable(suspect: Suspect) -> Iterator[Obstacle]:
    """Why no command can name it for certain."""
    if suspect.leftover in (*IN_OPENSTACK, Leftover.FULLY_WRITTEN):
        return
    if suspect.leftover not in IN_TRASH and set("/@") & set(suspect.image.name):
        yield Obstacle("`rbd` would take the / or @ in its name to mean another image.")
    # We spell a name that is not UTF-8 with backslashes, and another may really be spelled so.
    if any("\\x" in snapshot.name for snapshot in suspect.snapshots):
        yield Obstacle("A snapshot's name may not be UTF-8, so a command could mean another.")


def _each_once(judgements: Iterable[Judgement]) -> Iterator[Judgement]:
    """A snapshot needs no finding of its own where its whole image has one that is as sure."""
    judgements = list(judgements)
    parents = {
        v.suspect.image: v for v in judgements if v.suspect.leftover is Leftover.DELETED_PARENT
    }
    for judgement in judgements:
        whole = parents.get(judgement.suspect.image) if judgement.suspect.snapshot else None
        if not whole or (judgement.is_unused and not whole.is_unused):
            yield judgement
