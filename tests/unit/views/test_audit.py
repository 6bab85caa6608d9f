import random
from dataclasses import replace
from datetime import datetime, timezone

import pytest

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.views.audit import compare as audit
from capacity_reporter.views.audit.rows import audit_from
from tests.support.scheduling import GIB, volume_id

A, B, OTHER_CLOUD, MIRROR = ("f", 1), ("f", 2), ("f", 3), ("g", 1)
HOMES = {"h@a": A, "h@b": B, "h@mirror": MIRROR}
NAMES = {A: "a", B: "b", OTHER_CLOUD: "other", MIRROR: "mirror"}
TEMPLATE = "volume-%s"


def volume(number, **fields):
    id_ = volume_id(number)
    return replace(Volume(id_, id_, "project", 2 * GIB, "available", "h@a#a"), **fields)


def image(number, pool=A, template=TEMPLATE, **fields):
    name = template % volume_id(number)
    made = ImageRecord(*pool, "", f"{pool}{name}", name, 2 * GIB, pool[1], Place.LISTED)
    return made._replace(**fields)


def compare(images, volumes, template=TEMPLATE):
    return audit.compare(images, volumes, HOMES, template)


def described(images, volumes):
    found = audit_from(compare(images, volumes), NAMES, TEMPLATE, dict.fromkeys(images), 0, {}, ())
    return [(kind, row.pool, row.detail) for kind, row in found.by_kind]


HEALTHY = {
    "a volume and its image": ([image(1)], [volume(1)]),
    "an attached volume": ([image(1)], [volume(1, status="in-use")]),
    "name_id after a migration": ([image(2)], [volume(1, name_id=volume_id(2))]),
    "a deleted parent": ([image(1, template="volume-%s.deleted")], []),
    "the trash": ([image(1, place=Place.TRASH), image(2, place=Place.REMOVING)], []),
    "a backup": ([image(1, template="volume-%s.backup.base")], []),
    "Glance's image": ([image(1, template="%s")], []),
    "Nova's disk": ([image(1, template="%s_disk")], []),
    "a namespace": ([image(1, namespace="tenant")], []),
    "another cloud's pool": ([image(1, OTHER_CLOUD)], []),
    "a mirror": ([image(1), image(1, MIRROR)], [volume(1)]),
    "a volume on other storage": ([], [volume(1, backend="h@lvm#lvm")]),
    "a backend that is down, on a known pool": ([image(1)], [volume(1, backend="gone@a#a")]),
    "being created": ([], [volume(1, status="creating", backend=None)]),
    "being deleted": ([], [volume(1, status="deleting")]),
    "being extended": ([image(1, size_bytes=9 * GIB)], [volume(1, status="extending")]),
    "a failed create": ([], [volume(1, status="error")]),
    "being migrated": ([image(1), image(1, B)], [volume(1, migration_status="migrating")]),
    "a migration's source, being deleted": (
        [image(1), image(1, B)],
        [volume(1, backend="h@b#b"), volume(2, name_id=volume_id(1), status="deleting")],
    ),
    "an encryption header": (
        [image(1, size_bytes=2 * GIB + 2**21)],
        [volume(1, is_encrypted=True)],
    ),
    "an adopted image, rounded up": ([image(1, size_bytes=GIB + 1)], [volume(1)]),
}


@pytest.mark.parametrize(("images", "volumes"), HEALTHY.values(), ids=HEALTHY)
def test_nothing_healthy_is_accused(images, volumes):
    assert described(images, volumes) == []


@pytest.mark.parametrize(
    ("images", "volumes", "expected"),
    [
        ([image(1)], [], ("orphan", "a", None)),
        ([image(1), image(2)], [volume(1, name_id=volume_id(2))], ("orphan", "a", None)),
        (
            [image(1), image(1, B)],
            [volume(1)],
            ("orphan", "b", "a second copy: the volume is on h@a#a"),
        ),
        ([], [volume(1)], ("missing", "a", None)),
        ([image(1, template="volume-%s.old")], [volume(1)], ("missing", "a", None)),
        ([image(1, B)], [volume(1)], ("missing", "a", "an image of this name is in pool b")),
        (
            [image(1, place=Place.TRASH)],
            [volume(1)],
            ("missing", "a", "an image of this name is in the trash of pool a"),
        ),
        (
            [image(1, size_bytes=2 * GIB + 2**20)],
            [volume(1)],
            ("mismatched", "a", "1.0 MiB larger than in Cinder"),
        ),
        (
            [image(1, size_bytes=GIB)],
            [volume(1)],
            ("mismatched", "a", "1.0 GiB smaller than in Cinder"),
        ),
        (
            [image(1, size_bytes=3 * GIB)],
            [volume(1, is_encrypted=True)],
            ("mismatched", "a", "1.0 GiB larger than in Cinder"),
        ),
    ],
)
def test_each_fault_is_one_finding(images, volumes, expected):
    assert described(images, volumes) == [expected]


def test_the_template_is_text_and_not_a_pattern():
    images = [image(1, template="v.(%s)"), image(2, template="v.(%s)"), image(3, template="vx(%s)")]
    assert compare(images, [volume(1)], "v.(%s)").orphans == {audit.Orphan(images[1])}


def test_an_orphan_has_its_image_s_age_and_a_missing_image_its_volume_s():
    lost = volume(2, created_at=datetime.fromtimestamp(400, timezone.utc))
    findings = compare([image(1)], [lost])
    found = audit_from(findings, NAMES, TEMPLATE, {image(1): 100}, 1000, {}, ())
    assert [row.age_seconds for _, row in found.by_kind] == [600, 900]


def life(number):
    """Cinder's record and Ceph's images at each step of one healthy volume's life."""
    small, large = image(number), image(number, size_bytes=5 * GIB)
    moved = image(number, B, size_bytes=5 * GIB)
    grown = volume(number, size_bytes=5 * GIB)
    migrating, arrived = (
        replace(grown, migration_status="migrating"),
        replace(grown, backend="h@b#b"),
    )
    return [
        (None, []),
        *((volume(number, status="creating"), images) for images in ([], [small])),
        (volume(number), [small]),
        *((volume(number, status="extending"), [each]) for each in (small, large)),
        (grown, [large]),
        *((migrating, images) for images in ([large], [large, moved], [moved])),
        (arrived, [moved]),
        *((replace(arrived, status="deleting"), images) for images in ([moved], [])),
        (None, []),
    ]


def test_no_timing_makes_a_changing_volume_a_finding_but_real_faults_stay():
    chance = random.Random(1)
    # Each volume is read four times, at moments of its own.
    readings = [sorted(chance.choices(range(len(life(0))), k=4)) for _ in range(5000)]

    def seen(turn):
        return [life(number)[steps[turn]] for number, steps in enumerate(readings, start=10)]

    first, second = (
        compare(
            [image(1), *(each for _, images in seen(turn) for each in images)],
            [volume(2), *(record for record, _ in seen(turn + 1) if record)],
        )
        for turn in (0, 2)
    )
    assert min(map(len, (first.orphans, first.missing, first.mismatched))) > 10
    confirmed = first.confirmed_by(second)
    assert confirmed.orphans == {audit.Orphan(image(1))}
    assert (confirmed.missing, confirmed.mismatched) == ({audit.Missing(volume(2), A)}, set())
