"""The data that is on its way into the pools, whoever sent it, and that Ceph may not show yet."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

from capacity_reporter.model.census import PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.views.rebalance.backends import Backends
from capacity_reporter.views.rebalance.facts import Facts

# OSDs report to the manager every 5 s, and it reports to the monitors as often.
STATISTICS_LAG = timedelta(seconds=30)
# Cinder makes a copy's image within seconds, and gives up on a target volume after five minutes.
# A copy that has run for longer than this is also not waited for.
_YOUNG = timedelta(minutes=10)
# An old cloud has volumes that have been `creating` for years.
_ABANDONED = timedelta(days=1)
FILLING_STATUSES = ("creating", "downloading", "restoring-backup")


class Copy(NamedTuple):
    volume_id: str
    # The pool that gets the data. None until Cinder has made the image: it may be any pool.
    key: PoolKey | None
    # What it will provision, if it has no image there yet.
    uncounted_bytes: int
    # All of it, since nothing tells how much Ceph's statistics include already.
    copy_bytes: int
    is_worth_waiting_for: bool


def copies(facts: Facts, backends: Backends, ours: Mapping[str, PoolKey]) -> Iterator[Copy]:
    """Those under way, and those that have just ended. `ours` has our own moves' destinations."""
    if facts.read_at is None:
        return
    # The target volume stands for such a migration.
    with_target = {volume.migration_target_of for volume in facts.volumes}
    for volume in facts.volumes:
        images = facts.images.get(volume.id, ())
        age = facts.read_at - (volume.updated_at or volume.created_at or facts.read_at)
        is_young = age < _YOUNG or volume.id in ours
        if volume.migration_target_of or _is_filling(volume):
            key = images[0].data_pool_key if images else backends.data_pool_of(volume.backend)
            if age < _ABANDONED and (key or not volume.backend):
                uncounted = 0 if images else volume.size_bytes
                yield Copy(volume.id, key, uncounted, volume.size_bytes, is_young)
        elif volume.is_moving:
            if volume.id not in with_target and (is_young or len(images) > 1):
                yield _migration(facts, volume, ours.get(volume.id), is_young)
        elif age < STATISTICS_LAG and _may_have_just_arrived(facts, volume):
            for image in images:
                found = facts.description(image)
                written = found.most_written_bytes if found else image.size_bytes
                yield Copy(volume.id, image.data_pool_key, 0, written, True)


def _is_filling(volume: Volume) -> bool:
    is_empty = not volume.source_volume_id and not volume.source_snapshot_id
    return volume.status in FILLING_STATUSES and not (volume.status == "creating" and is_empty)


def _may_have_just_arrived(facts: Facts, volume: Volume) -> bool:
    """Cinder does not say what it last changed in a volume."""
    made, now = volume.created_at, facts.read_at
    return volume.migration_status == "success" or not made or not now or now - made < _ABANDONED


def _migration(facts: Facts, volume: Volume, ours: PoolKey | None, is_young: bool) -> Copy:
    found = {image: facts.description(image) for image in facts.images.get(volume.id, ())}
    sizes = [each.flat_bytes if each else volume.size_bytes for each in found.values()]
    # A copy through Nova or through a host may write every byte, and a retype may be one.
    is_sparse = not volume.is_attached and (volume.status != "retyping" or len(found) > 1)
    copy_bytes = max(sizes) if sizes and is_sparse else volume.size_bytes
    if ours:
        return Copy(volume.id, ours, 0, copy_bytes, True)
    if len(found) < 2:
        return Copy(volume.id, None, volume.size_bytes, copy_bytes, is_young)
    newest = max(found, key=lambda image: ((each := found[image]) and each.created_at) or 0)
    return Copy(volume.id, newest.data_pool_key, 0, copy_bytes, is_young)
