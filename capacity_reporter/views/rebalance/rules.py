"""Whether a volume may move at all. The same rules hold in a plan and just before a move.

Only what a test has moved is allowed. Whatever is not known is a reason to leave the volume.
"""

import shlex
from collections import defaultdict

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.description import Description, RbdSnapshot
from capacity_reporter.text import some_of
from capacity_reporter.views.rebalance import reasons
from capacity_reporter.views.rebalance.attached import Servers
from capacity_reporter.views.rebalance.backends import Backends
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Left, Reason

# An image with each of these is moved in tests/rebalance/test_harmless.py.
TESTED_FEATURES = frozenset(
    {
        "layering",
        "striping",
        "exclusive-lock",
        "object-map",
        "fast-diff",
        "deep-flatten",
        "data-pool",
        "operations",
        "clone-child",
    }
)


class Rules:
    def __init__(self, facts: Facts, backends: Backends) -> None:
        self._facts, self._backends = facts, backends
        self.servers = Servers(facts)
        self._clones: dict[str, list[Volume]] = defaultdict(list)
        for volume in facts.volumes:
            if volume.source_volume_id and not volume.migration_target_of:
                self._clones[volume.source_volume_id].append(volume)

    def why_not(self, volume: Volume, includes_attached: bool) -> Left | None:
        """Say why the volume must stay, or return None if it may move.

        A volume that may move has one image, and a description of it.
        """
        facts, images = self._facts, self._facts.images.get(volume.id, ())
        if reason := reasons.in_cinder(volume, volume.id in facts.snapshotted, includes_attached):
            return Left(reason)
        # With rbd_max_clone_depth = 0, Ceph shows no sign of a clone: no watcher, no snapshot.
        if clones := [v.id for v in self._clones.get(volume.id, ()) if v.status == "creating"]:
            return Left(Reason.BEING_CLONED, f"Its clone {some_of(clones)} is being created.")
        if reason := self._backends.at_source(volume, images):
            return Left(reason)
        [image] = images
        if not (description := facts.description(image)) or not image.size_bytes:
            return Left(Reason.UNREADABLE)
        left = self._in_image(volume, image, description)
        return left or (self.servers.why_not(volume) if volume.is_attached else None)

    def _in_image(self, volume: Volume, image: ImageRecord, found: Description) -> Left | None:
        if found.is_mirrored or "journaling" in found.features:
            return Left(Reason.MIRRORED)
        if found.is_in_group:
            return Left(Reason.IN_RBD_GROUP)
        if found.snapshots:
            return self._in_snapshots(volume, image, found.snapshots)
        if untested := [name for name in found.features if name not in TESTED_FEATURES]:
            return Left(Reason.UNTESTED_FEATURE, f"The feature is {some_of(untested)}.")
        return None

    def _in_snapshots(
        self, volume: Volume, image: ImageRecord, snapshots: tuple[RbdSnapshot, ...]
    ) -> Left:
        needed = [each for each in snapshots if not self._is_leftover(volume, image, each)]
        if any(snapshot.child_count for snapshot in needed):
            return Left(Reason.HAS_CLONES)
        names = [snapshot.name for snapshot in needed]
        if reason := reasons.in_ceph(names):
            return Left(reason, f"It has the snapshot {some_of(names)}.")
        pool = self._facts.reports[image.fsid].layout.pools_by_id[image.pool_id].name
        commands = (
            shlex.join(["rbd", "snap", verb, "--", f"{pool}/{image.name}@{snapshot.name}"])
            for snapshot in snapshots
            for verb in (("unprotect", "rm") if snapshot.is_protected else ("rm",))
        )
        return Left(Reason.LEFTOVER_SNAPSHOT, f"Run: {' && '.join(commands)}")

    def _is_leftover(self, volume: Volume, image: ImageRecord, snapshot: RbdSnapshot) -> bool:
        """Say whether this snapshot was made for a clone that is known to be gone.

        Cinder leaves a `.clone_snap` behind when it deletes or moves the clone.
        """
        facts = self._facts
        return (
            snapshot.name.endswith(".clone_snap")
            and not snapshot.child_count
            and facts.parents is not None
            and (image.fsid, image.pool_id, image.id, snapshot.id) not in facts.parents
            # A clone that was made after the count is not among the images.
            and all(facts.images.get(clone.id) for clone in self._clones.get(volume.id, ()))
        )
