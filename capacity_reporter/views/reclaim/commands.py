"""The commands that would free a finding. Each touches one thing."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.cinder import Volume, VolumeSnapshot
from capacity_reporter.model.description import RbdSnapshot, SnapshotKind
from capacity_reporter.survey.owners import Owners
from capacity_reporter.survey.value import Addresses
from capacity_reporter.views.reclaim.finding import IN_OPENSTACK, Leftover
from capacity_reporter.views.reclaim.judge import Judgement
from capacity_reporter.views.reclaim.suspects import Suspect

# Without a deferment, anyone's `rbd trash purge` would remove the image at once.
DEFERMENT = "14 days"
_Words = Sequence[str]


def commands(
    judgement: Judgement, pool: str, addresses: Addresses, owners: Owners
) -> tuple[str, ...]:
    suspect = judgement.suspect
    if suspect.leftover in (Leftover.FULLY_WRITTEN, Leftover.WAITING_TRASH):
        return ()
    if suspect.leftover in IN_OPENSTACK:
        start = ("openstack", *addresses.openstack)
        return tuple(shlex.join([*start, *words]) for words in _of_openstack(suspect, owners))
    return rbd_commands(suspect.image, pool, addresses, _of_rbd(judgement))


def commands_to_free_now(judgement: Judgement, pool: str, addresses: Addresses) -> tuple[str, ...]:
    """Those that remove an image from the trash before its time, once `commands` have been run."""
    suspect = judgement.suspect
    if not waits_in_trash(suspect):
        return ()
    by_id = f"--image-id={suspect.image.id}"
    snapshots = remove_snapshots(by_id, () if judgement.is_unused else suspect.snapshots)
    return rbd_commands(
        suspect.image, pool, addresses, [*snapshots, ("trash rm", [by_id, "--force"])]
    )


def waits_in_trash(suspect: Suspect) -> bool:
    """Whether it does once its commands have been run."""
    others = (*IN_OPENSTACK, Leftover.EXPIRED_TRASH, Leftover.FULLY_WRITTEN)
    return not suspect.snapshot and suspect.leftover not in others


def rbd_commands(
    image: ImageRecord, pool: str, addresses: Addresses, acts: Iterable[tuple[str, _Words]]
) -> tuple[str, ...]:
    """One for each verb, with its own arguments."""
    # A value after `=` is one argument even if it starts with a dash, but it cannot be empty.
    namespace = [f"--namespace={image.namespace}"] if image.namespace else ["--namespace", ""]
    where = (*addresses.rbd[image.fsid], f"--pool={pool}", *namespace)
    return tuple(shlex.join(["rbd", *verb.split(), *where, *what]) for verb, what in acts)


def _of_rbd(judgement: Judgement) -> Iterator[tuple[str, _Words]]:
    suspect = judgement.suspect
    if suspect.leftover is Leftover.EXPIRED_TRASH:
        by_id = f"--image-id={suspect.image.id}"
        yield from remove_snapshots(by_id, suspect.snapshots)
        yield "trash rm", [by_id]
        return
    by_name = f"--image={suspect.image.name}"
    # Any other image keeps its snapshots, so that `rbd trash restore` brings all of it back.
    if suspect.snapshot or judgement.is_unused:
        yield from remove_snapshots(by_name, suspect.snapshots)
    if not suspect.snapshot:
        yield "trash mv", [by_name, f"--expires-at={DEFERMENT}"]


def remove_snapshots(image: str, snapshots: Sequence[RbdSnapshot]) -> Iterator[tuple[str, _Words]]:
    for snapshot in snapshots:
        if snapshot.kind is SnapshotKind.USER:
            what = [image, f"--snap={snapshot.name}"]
            if snapshot.is_protected:
                yield "snap unprotect", what
            yield "snap rm", what


def _of_openstack(suspect: Suspect, owners: Owners) -> Iterator[_Words]:
    owner = suspect.owner
    if isinstance(owner, Volume):
        for record in map(owners.of_snapshot, (each.name for each in suspect.snapshots)):
            if isinstance(record, VolumeSnapshot):
                yield "volume", "snapshot", "delete", *_force(record.status), record.id
        if not suspect.snapshot:
            yield "volume", "delete", *_force(owner.status), owner.id
    elif owner:
        yield "image", "delete", owner.id


def _force(status: str) -> _Words:
    """Cinder takes no plain delete in these states."""
    return ["--force"] * (status in ("deleting", "error_deleting"))
