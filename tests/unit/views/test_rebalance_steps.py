"""The commands that `rebalance --left` gives."""

from dataclasses import replace

import pytest

from capacity_reporter import api
from capacity_reporter.model.cinder import VolumeSnapshot
from capacity_reporter.model.description import RbdSnapshot
from capacity_reporter.model.holdings import GlanceImage
from capacity_reporter.survey.value import Addresses
from capacity_reporter.views.rebalance.remains import remaining_volumes
from tests.support.plans import DRAIN_A, GIB, attach, described, pile
from tools.generated_maps import FSID

ADDRESSES = Addresses({FSID: ("--conf=/c",)}, ("--os-cloud=x",), ("--config-file=/a b",))


def left(cloud, **limits):
    survey, limits = replace(cloud.survey(), addresses=ADDRESSES), api.Limits(**DRAIN_A, **limits)
    [row] = remaining_volumes(survey, api.plan(survey, limits), limits)
    return row


def test_a_flag_is_added_to_the_same_command():
    assert left(attach(pile(count=1)), max_moves=3).commands == (
        "capacity-reporter rebalance --drain=host@a --max-moves=3 --live '--config-file=/a b' "
        "--os-cloud=x",
    )


@pytest.mark.parametrize(
    ("server", "verb"),
    [({"status": "SHUTOFF"}, "start"), ({"is_locked": True}, "unlock"), ({"status": "ERROR"}, "")],
)
def test_a_server_is_made_to_run(server, verb):
    commands = left(attach(pile(count=1), server=server), is_live=True).commands
    assert commands == (f"openstack --os-cloud=x server {verb} server-0",) * bool(verb)


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ((), None),
        (None, "Glance was not read"),
        ((GlanceImage("i", "golden", "p", made_of=("s",)),), "would break image golden (i)"),
    ],
)
def test_a_snapshot_is_deleted_only_if_no_image_is_made_of_it(images, words):
    [id_] = (cloud := pile(count=1)).volumes
    cloud.parts |= {"volume_snapshots": (VolumeSnapshot("s", id_),), "glance_images": images}
    row = left(cloud)
    assert row.commands == ("openstack --os-cloud=x volume snapshot delete s",) * (not words)
    assert (words or "Delete its snapshots") in row.next_step


@pytest.mark.parametrize(("name", "verb"), [("volume-1.clone_snap", "rm"), ("backup.1", "ls")])
def test_only_a_leftover_rbd_snapshot_is_removed(name, verb):
    [command] = left(described(pile(count=1), snapshots=(RbdSnapshot(1, name, GIB),))).commands
    assert command.startswith(f"rbd snap {verb} --conf=/c --pool=a ")
