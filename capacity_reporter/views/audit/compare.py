"""Where Ceph's images and Cinder's volumes disagree.

Ceph and Cinder cannot be read at one moment, so a single `compare` may accuse a volume that was
created, moved or deleted between the two readings. Read Ceph, Cinder, Ceph and Cinder, in that
order, and believe only what `Findings.confirmed_by` leaves. An orphan then existed all through the
first listing of volumes, and a volume stood unchanged all through the second count of images.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capacity_reporter.model.census import ImageRecord, Place, PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.survey.owners import VolumeImages
from capacity_reporter.text import GIB


class Orphan(NamedTuple):
    image: ImageRecord
    # Set when this is a second image of that name, and the volume uses the other.
    copy_of: Volume | None = None


class Missing(NamedTuple):
    volume: Volume
    pool: PoolKey
    # An image of the right name that is in the trash, or in another pool.
    found: ImageRecord | None = None


class Mismatched(NamedTuple):
    volume: Volume
    image: ImageRecord


@dataclass(frozen=True)
class Findings:
    orphans: frozenset[Orphan]
    missing: frozenset[Missing]
    mismatched: frozenset[Mismatched]
    # Volumes that were compared, that were not at rest, and that are not in a counted pool.
    checked_count: int
    busy_count: int
    elsewhere_count: int

    def __bool__(self) -> bool:
        return bool(self.orphans or self.missing or self.mismatched)

    def confirmed_by(self, later: "Findings") -> "Findings":
        """Each finding holds its evidence, so one whose image or volume has changed drops out."""
        return Findings(
            self.orphans & later.orphans,
            self.missing & later.missing,
            self.mismatched & later.mismatched,
            later.checked_count,
            later.busy_count,
            later.elsewhere_count,
        )


def compare(
    images: Sequence[ImageRecord],
    volumes: Sequence[Volume],
    homes: Mapping[str, PoolKey],
    name_template: str,
) -> Findings:
    """Find the orphaned images, the missing images and the sizes that differ.

    `homes` has the counted pool of each `host@section`. Other pools may be another cloud's.
    """
    named = VolumeImages(images, name_template).by_name_id
    # By `name_id`, the image of each volume that is at rest in a counted pool.
    own_images: dict[str, ImageRecord] = {}
    missing, mismatched, busy, elsewhere_count = [], [], [], 0
    for volume in volumes:
        if not _is_at_rest(volume):
            busy.append(volume)
            continue
        if not (home := homes.get(volume.service)):
            elsewhere_count += 1
            continue
        for image in (found := named.get(volume.name_id, ())):
            if image.place is Place.LISTED and image.pool_key == home:
                own_images[volume.name_id] = image
                if image.size_bytes != volume.size_bytes and _differ(volume, image):
                    mismatched.append(Mismatched(volume, image))
                break
        else:
            missing.append(Missing(volume, home, next(iter(found), None)))
    # An image that is the only one of its name, and a volume's own, is no orphan.
    doubted = {id_: own for id_, own in named.items() if len(own) > 1 or id_ not in own_images}
    # A migration through a host swaps the two ids of two volumes.
    for volume in busy:
        doubted.pop(volume.id, None)
        doubted.pop(volume.name_id, None)
    return Findings(
        orphans=frozenset(_orphans(doubted, volumes, own_images, set(homes.values()))),
        missing=frozenset(missing),
        mismatched=frozenset(mismatched),
        checked_count=len(volumes) - len(busy) - elsewhere_count,
        busy_count=len(busy),
        elsewhere_count=elsewhere_count,
    )


def _is_at_rest(volume: Volume) -> bool:
    """In any other state, an error too, it may rightly have no image, two, or another size."""
    return volume.status in ("available", "in-use") and not volume.is_migrating


def _orphans(
    doubted: Mapping[str, Sequence[ImageRecord]],
    volumes: Sequence[Volume],
    own_images: Mapping[str, ImageRecord],
    cinder_pools: Collection[PoolKey],
) -> Iterator[Orphan]:
    by_name_id = {volume.name_id: volume for volume in volumes if volume.name_id in doubted}
    for name_id, images in doubted.items():
        volume, own = by_name_id.get(name_id), own_images.get(name_id)
        for image in images:
            if image.place is not Place.LISTED or image.pool_key not in cinder_pools:
                continue
            if volume is None:
                yield Orphan(image)
            # A copy in another cluster may be a mirror.
            elif own and own != image and own.fsid == image.fsid:
                yield Orphan(image, copy_of=volume)


def _differ(volume: Volume, image: ImageRecord) -> bool:
    """Cinder rounds up an image that it adopts, and makes an encrypted one larger by a header."""
    excess = image.size_bytes - volume.size_bytes
    return excess <= -GIB or excess >= (GIB if volume.is_encrypted else 1)
