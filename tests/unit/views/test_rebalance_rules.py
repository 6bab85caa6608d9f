"""What a plan leaves and says, and what the check before a move counts."""

from dataclasses import replace
from datetime import timedelta

import pytest

from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.exception import ConfigurationError, NotYet, Objection
from capacity_reporter.model.census import Place
from capacity_reporter.model.description import Description, Parent, PoolOptions, RbdSnapshot
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.surveyed import plan_of
from tests.support.live_cloud import LiveCloud
from tests.support.plans import (
    DRAIN_A,
    GIB,
    NOW,
    OTHER_FSID,
    TIB,
    attach,
    described,
    destinations,
    drained,
    pile,
    planned,
    ratios,
    reasons,
    with_quotas,
)
from tools.generated_clouds import Described, backend
from tools.generated_maps import FSID, Disk, PoolPlan, layout_of

DRIVER = "cinder.volume.drivers.rbd.RBDDriver"
APART = layout_of(
    [Disk(1000 * GIB, {root: 1}) for root in "ab"], [PoolPlan(name, {name: 1}) for name in "ab"]
)
CLONE_SNAP = RbdSnapshot(4, "volume-1.clone_snap", GIB, is_protected=True)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"features": ("layering", "journaling")}, "mirrored"),
        ({"is_mirrored": True}, "mirrored"),
        ({"is_in_group": True}, "in_rbd_group"),
        ({"features": ("migrating",)}, "untested_feature"),
        ({"features": ("layering", "dirty-cache")}, "untested_feature"),
        ({"features": ("bit-20",)}, "untested_feature"),
        ({"snapshots": (CLONE_SNAP,)}, "leftover_snapshot"),
        ({"snapshots": (replace(CLONE_SNAP, child_count=1),)}, "has_clones"),
        ({"snapshots": (RbdSnapshot(5, "by hand", GIB, child_count=1),)}, "has_clones"),
        ({"snapshots": (CLONE_SNAP, RbdSnapshot(5, "by hand", GIB))}, "has_rbd_snapshot"),
    ],
)
def test_an_image_that_a_move_would_harm_gets_neither_a_move_nor_a_command(fields, reason):
    cloud = pile(count=1)
    cloud.add("a", 100, status="in-use", is_attached=True)
    plan = drained(described(cloud, **fields), includes_attached=True, crosses_clusters=True)
    assert (plan.moves, reasons(plan)) == ((), {reason})


def test_a_volume_with_no_image_or_no_readable_header_is_left():
    cloud = pile(count=1)
    cloud.parts["descriptions"] = {}
    assert reasons(drained(cloud)) == {"unreadable"}
    cloud.details.clear()
    assert reasons(drained(cloud)) == {"no_image"}


@pytest.mark.parametrize("is_disabled", [False, True])
def test_a_volume_of_another_driver_is_not_on_rbd(is_disabled):
    cloud = pile(count=1)
    cloud.details.clear()
    cloud.capabilities["a"] = {"storage_protocol": "NFS"}
    cloud.services["a"], cloud.protocols["a"] = (
        replace(cloud.services["a"], is_disabled=is_disabled),
        "NFS",
    )
    cloud.configured["volume_drivers"] = {"host@b": DRIVER}
    plan = drained(cloud)
    assert (reasons(plan), plan.problems) == ({"not_rbd"}, ())


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"features": ("layering", "dirty-cache")}, "The feature is dirty-cache."),
        ({"snapshots": (RbdSnapshot(5, "by hand", GIB),)}, "It has the snapshot by hand."),
    ],
)
def test_what_holds_an_image_back_is_named(fields, detail):
    assert drained(described(pile(count=1), **fields)).skipped[0].detail == detail


def test_a_clone_snap_is_a_leftover_only_if_no_clone_can_exist():
    cloud = described(pile(count=1), snapshots=(replace(CLONE_SNAP, is_protected=False),))
    [image], [id_] = cloud.images(), cloud.volumes
    spec = f"a/{image.name}@volume-1.clone_snap"
    assert drained(cloud).skipped[0].detail == f"Run: rbd snap rm -- {spec}"
    [skipped] = drained(described(cloud, snapshots=(CLONE_SNAP,))).skipped
    assert skipped.detail == f"Run: rbd snap unprotect -- {spec} && rbd snap rm -- {spec}"

    other, parent = image._replace(id="x", name="x"), Parent(0, "", image.id, CLONE_SNAP.id, GIB)
    newer = replace(cloud.volumes[id_], id="new", name_id="new", backend=None, source_volume_id=id_)
    for doubt in (
        {"images": (image, other)},
        {"descriptions": cloud.images() | {other: Description(GIB, 0, parent=parent)}},
        {"volumes": (cloud.volumes[id_], newer)},
    ):
        cloud.parts = doubt
        assert reasons(drained(cloud)) == {"has_clones"}


@pytest.mark.parametrize(
    ("fields", "is_left"),
    [
        ({"status": "creating"}, True),
        ({"status": "available"}, False),
        ({"status": "creating", "migration_status": "target:another"}, False),
    ],
)
def test_a_volume_is_left_while_it_is_being_cloned(fields, is_left):
    cloud = pile(count=1)
    cloud.add("b", 100, source_volume_id=next(iter(cloud.volumes)), **fields)
    assert reasons(planned(cloud, **DRAIN_A)) == ({"being_cloned"} if is_left else set())


@pytest.mark.parametrize(("name", "count"), [(f"image-{FSID}", 0), ("image-server", 10)])
def test_only_a_volume_that_is_named_for_an_image_is_taken_for_one(name, count):
    assert len(planned(pile(name=name), **DRAIN_A).moves) == count


def test_an_encrypted_volume_moves_only_by_the_driver_s_own_copy():
    assert planned(pile(is_encrypted=True)).moves
    attached = pile(is_encrypted=True, status="in-use", is_attached=True)
    assert reasons(planned(attached, includes_attached=True)) == {"encrypted"}
    apart = Described([with_quotas("a"), replace(with_quotas("b"), fsid=OTHER_FSID)])
    apart.add("a", 100, is_encrypted=True)
    assert reasons(planned(apart, crosses_clusters=True)) == {"encrypted"}


@pytest.mark.parametrize("protocol", ["iSCSI", None])
def test_no_volume_leaves_a_disabled_backend_whose_driver_is_another_or_unknown(protocol):
    cloud = pile()
    cloud.services["a"] = replace(cloud.services["a"], is_disabled=True)
    cloud.protocols["a"] = protocol
    assert reasons(drained(cloud)) == {"untested_driver"}


def test_a_site_s_own_driver_neither_gives_nor_takes():
    cloud = pile()
    cloud.configured["volume_drivers"] = {"host@a": "x.RBD", "host@b": DRIVER}
    assert reasons(drained(cloud)) == {"untested_driver"}
    cloud.configured["volume_drivers"] = {"host@a": DRIVER, "host@b": "x.RBD"}
    assert "volume_driver" in drained(cloud).closed_backends[-1].explanation


def test_a_volume_keeps_its_disk_geometry():
    cloud = pile(with_quotas("abc"))
    cloud.configured["disk_geometries"] = {"host@a": "4k", "host@c": "4k"}
    assert destinations(drained(cloud)) == {backend("c")}
    cloud.configured["disk_geometries"] = {"host@a": "4k"}
    assert reasons(drained(cloud)) == {"other_geometry"}


@pytest.mark.parametrize("known", [["host@a"], ["host@b"], ["other@a", "other@b"]])
def test_without_a_backend_s_file_a_plan_is_shown_but_not_applied_and_has_no_command(known):
    cloud = pile(count=2)
    attach(cloud, [*cloud.volumes][:1])
    cloud.configured["volume_drivers"] = dict.fromkeys(known, DRIVER)
    shown = drained(cloud, includes_attached=True)
    assert ([move.command for move in shown.moves], reasons(shown)) == ([None], {"not_configured"})
    assert (shown.complete, "so --apply moves nothing" in shown.problems[0]) == (False, True)
    applied = plan_of(
        Studies(cloud.survey(), None), Limits(**DRAIN_A, is_live=True), is_applied=True
    )
    assert (applied.moves, reasons(applied)) == ((), {"not_configured"})


def test_an_older_capture_gives_a_plan_that_says_what_it_lacks_and_no_command():
    cloud = pile(count=2)
    attach(cloud, [*cloud.volumes][:1])
    cloud.configured["copying_clones"] = None
    plan = drained(cloud, includes_attached=True)
    assert (len(plan.moves), reasons(plan)) == (1, {"not_configured"})
    assert "does not say what the backends' rbd_max_clone_depth" in plan.notes[0]


def test_a_backend_whose_clones_are_plain_copies_gives_only_while_it_is_disabled():
    cloud = pile()
    cloud.configured["copying_clones"] = ("host@b",)
    assert len(drained(cloud).moves) == 10
    cloud.configured["copying_clones"] = ("host@a",)
    assert reasons(drained(cloud)) == {"copies_clones"}
    cloud.services["a"] = replace(cloud.services["a"], is_disabled=True)
    assert len(drained(cloud).moves) == 10


def test_with_a_filter_for_hints_nothing_moves_without_the_flag():
    cloud = attach(pile())
    cloud.configured["hint_filters"] = ("DifferentBackendFilter",)
    plan = drained(cloud, includes_attached=True, is_live=True)
    assert (plan.moves, reasons(plan)) == ((), {"hints"})
    assert plan.skipped[0].detail == "The scheduler has DifferentBackendFilter."
    assert len(drained(cloud, is_live=True, ignores_hints=True).moves) == 10


@pytest.mark.parametrize(
    ("layout", "written_gb", "count"),
    [
        (with_quotas(), 499, 1),
        (with_quotas(), 500, 0),
        (with_quotas(stored_bytes=400 * GIB), 299, 1),
        (with_quotas(stored_bytes=400 * GIB), 300, 0),
        (APART, 474, 1),
        (APART, 476, 0),
    ],
)
def test_a_copy_must_fit_twice_before_the_pool_is_full(layout, written_gb, count):
    cloud = Described([layout])
    cloud.add("a", 600, written_gb)
    plan = drained(cloud)
    assert len(plan.moves) == count
    assert count or "if a run on another host" in plan.skipped[0].detail


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"excluded_projects": {"Web"}}, "no volume has the project id web"),
        ({"excluded_volumes": {"0000"}}, "no volume has the volume id 0000"),
        ({"drained": {"z"}}, "no backend is named z"),
        ({"drained": {"a"}, "retypes": {"default": "other"}}, "does not name two volume types"),
        ({"retypes": {"default": "other"}}, "add --drain"),
        ({"target_ratio": float("nan")}, "out of range"),
    ],
)
def test_a_script_s_limit_that_fits_nothing_is_refused(limits, words):
    with pytest.raises(ConfigurationError, match=words):
        planned(pile(), **limits)


def test_a_script_may_name_things_as_the_command_s_flags_do():
    cloud = pile(count=12, project_id="abc")
    last = [*cloud.volumes][-1]
    plan = planned(cloud, drained={"a"}, excluded_volumes={f" {last.upper()}"})
    assert (len(plan.moves), plan.drained, last != last.upper()) == (11, ("host@a",), True)
    assert not planned(cloud, excluded_projects={"ABC"}).moves


@pytest.mark.parametrize(
    ("own", "of_source", "of_destination", "seconds"),
    [
        ({}, {}, {}, None),
        ({"rbd_qos_read_bps_limit": GIB}, {}, {}, 100),
        ({"rbd_qos_write_bps_limit": GIB}, {}, {}, 10),
        ({"rbd_qos_iops_limit": 256}, {}, {}, 100),
        ({}, {"rbd_qos_bps_limit": GIB}, {}, 100),
        ({}, {"rbd_qos_write_bps_limit": GIB}, {}, None),
        ({}, {}, {"rbd_qos_write_iops_limit": 256}, 10),
        ({"rbd_qos_bps_limit": 0}, {"rbd_qos_bps_limit": GIB}, {}, None),
    ],
)
def test_qos_limits_slow_the_whole_read_and_the_written_part(
    own, of_source, of_destination, seconds
):
    cloud = described(pile(count=1), qos=own)
    cloud.pool_options = {0: PoolOptions(qos=of_source), 1: PoolOptions(qos=of_destination)}
    [move] = drained(cloud).moves
    assert move.qos_seconds == seconds


def on_one_disk(sizes_gb, capacity_gb=1000):
    """Volumes that are written to their end, in pool a."""
    pools = [PoolPlan("a", {"all": 1}), PoolPlan("b", {"all": 1})]
    cloud = Described([layout_of([Disk(capacity_gb * GIB, {"all": 1})], pools)])
    for size in sizes_gb:
        cloud.add("a", size, size)
    cloud.write("a", sum(sizes_gb) * GIB)
    free = {"total_capacity_gb": 300, "free_capacity_gb": 300, "max_over_subscription_ratio": "1.0"}
    cloud.capabilities["b"] |= free
    return cloud


def test_a_drain_onto_the_same_disks_counts_what_it_frees():
    plan = planned(on_one_disk([130] * 5), **DRAIN_A, target_ratio=0.7)
    assert len(plan.moves) == 5
    assert ratios(plan)["b"] == pytest.approx(ratios(plan, "before")["b"])


def test_a_drain_that_fills_a_trash_counts_nothing_as_freed():
    cloud = on_one_disk([130] * 5)
    cloud.pool_options = {0: PoolOptions(removes_to_trash=True)}
    plan = drained(cloud)
    assert len(plan.moves) == 1
    assert plan.notes[-1] == "Once the trash is purged, a second run may get further."


def test_a_volume_that_is_too_large_at_first_moves_once_others_have_made_room():
    pools = [PoolPlan("a", {"all": 3}), PoolPlan("coded", {"all": 3}, data_chunks=2)]
    cloud = Described([layout_of([Disk(1000 * GIB, {"all": 1})] * 3, pools)])
    large, *_ = (cloud.add("a", size, size) for size in (300, *[100] * 5))
    cloud.write("a", 800 * GIB)
    plan = planned(cloud, **DRAIN_A)
    assert (len(plan.moves), plan.moves[0].volume_id != large) == (6, True)


def test_images_that_moves_left_in_the_trash_are_not_made_up_for_again():
    cloud = pile()
    cloud.make(planned(cloud).moves)
    old = [cloud.image_of(v, at=backend("a")) for v in cloud.volumes.values() if "@b" in v.backend]
    cloud.other_images = {i._replace(name="other"): Description(100 * GIB, 0) for i in old}
    assert planned(cloud).moves
    cloud.other_images = {i._replace(place=Place.TRASH): Description(100 * GIB, 0) for i in old}
    plan = planned(cloud)
    assert (plan.moves, ratios(plan, "before")["a"], ratios(plan)["a"]) == ((), 1, 0.5)
    assert "The trash must be purged" in plan.notes[-1]


def alike_pools():
    pools = [PoolPlan("a", {"all": 1}), PoolPlan("b", {"all": 1})]
    return pile(layout_of([Disk(TIB, {"all": 1})], pools))


@pytest.mark.parametrize(
    ("cloud", "limits", "words"),
    [
        (pile(count=0), {}, "Cinder has no volumes."),
        (pile(with_quotas("a")), {}, "All volumes are in one pool"),
        (alike_pools(), {}, "These pools share the same disks and have no quota"),
        (pile(), {"target_ratio": 1.2}, "No pool is above the target ratio of 1.2."),
        (pile(count=1), {}, "Pool a has the highest ratio, 0.10, but each volume that can leave"),
        (pile(status="error"), {}, "Pool a has the highest ratio, 1.00, but none of its volumes"),
        (pile(), {"max_bytes": GIB}, "allows 1.0 GiB more, and the next move copies up to 10.0"),
    ],
)
def test_an_empty_plan_says_why(cloud, limits, words):
    plan = planned(cloud, **limits)
    [note] = plan.notes
    assert (plan.moves, words in note) == ((), True), note
    assert "second run" not in note


def test_level_pools_are_called_level():
    cloud = pile()
    cloud.make(planned(cloud).moves)
    assert planned(cloud).notes[0].startswith("The pools are level")


@pytest.mark.parametrize("drain", [{}, DRAIN_A])
@pytest.mark.parametrize("limit", [{"max_moves": 2}, {"max_bytes": 25 * GIB}])
def test_a_plan_that_a_limit_of_the_run_ends_says_that_a_second_gets_further(drain, limit):
    [note] = planned(pile(), **drain, **limit).notes
    assert note.endswith("A second run would get further.")
    assert not planned(pile(), **drain).notes


@pytest.mark.parametrize(
    ("changes", "capabilities", "limits", "words"),
    [
        (
            {"stored_bytes": 847 * GIB},
            {},
            {},
            "Pool b would pass the nearfull ratio of its quota: it can take 3.0 GiB more, and this "
            "move copies up to 10.0 GiB.",
        ),
        (
            {},
            {"total_capacity_gb": 4},
            {},
            "lets host@b take 80 GiB more, and this volume has 100.",
        ),
        ({}, {}, {"target_ratio": 0.05}, "ratio of 0.05: this move takes it from 0.00 to 0.10."),
    ],
)
def test_the_limit_that_stops_a_move_is_named_with_its_figures(
    changes, capabilities, limits, words
):
    cloud = pile(with_quotas(**changes), count=1)
    cloud.capabilities["b"] |= capabilities
    plan = planned(cloud, **DRAIN_A, **limits)
    assert plan.skipped[0].detail.endswith(words)
    assert plan.notes[0].endswith(words)


def test_a_plan_with_only_commands_does_not_advise_apply(capsys):
    plan = planned(attach(pile()), includes_attached=True)
    print_plan(plan, "table", is_applied=False, remains=None)
    assert capsys.readouterr().out.endswith("\nNothing was changed.\n")


class TestCopiesInFlight:
    """Pool b can take 15 GiB, and our move copies 10."""

    @pytest.fixture(autouse=True)
    def _planned(self):
        self.cloud = pile(with_quotas("abc", stored_bytes=835 * GIB), count=1)
        self.cloud.services["c"] = replace(self.cloud.services["c"], is_disabled=True)
        self.plan = planned(self.cloud, **DRAIN_A)

    def verdict(self, copy_in=None):
        live = LiveCloud(self.cloud)
        live.now = NOW
        if copy_in is not None:
            copy = self.cloud.image_of(self.cloud.volumes[self.other], at=backend("ab"[copy_in]))
            self.cloud.other_images[copy] = Description(copy.size_bytes, 0, created_at=5)
        try:
            live.guard(self.plan).clear(self.plan.moves[0])
        except Objection as objection:
            return "waits" if isinstance(objection, NotYet) else "skipped"
        return "cleared"

    def add(self, section, seconds_ago, written_gb=10, **fields):
        times = {
            "updated_at": NOW - timedelta(seconds=seconds_ago),
            "created_at": NOW - timedelta(9),
        }
        self.other = self.cloud.add(section, 20, written_gb, **times | fields)

    @pytest.mark.parametrize(
        ("section", "seconds_ago", "fields", "verdict"),
        [
            ("c", 1, {"migration_status": "starting"}, "waits"),
            ("c", 1, {"migration_status": "starting", "written_gb": 4}, "cleared"),
            (
                "c",
                1,
                {"migration_status": "starting", "written_gb": 4, "is_attached": True},
                "waits",
            ),
            ("c", 700, {"migration_status": "migrating"}, "cleared"),
            ("b", 1, {"migration_status": "target:x", "written_gb": 0}, "waits"),
            ("b", 700, {"migration_status": "target:x", "written_gb": 0}, "skipped"),
            ("b", 1, {"status": "downloading", "written_gb": 0}, "waits"),
            ("b", 1, {"status": "restoring-backup", "written_gb": 0}, "waits"),
            ("b", 1, {"status": "creating", "source_snapshot_id": "s", "written_gb": 0}, "waits"),
            ("b", 1, {"status": "creating", "source_volume_id": "v", "written_gb": 0}, "waits"),
            ("b", 1, {"status": "creating", "written_gb": 0}, "cleared"),
            ("b", 2 * 86400, {"status": "downloading"}, "cleared"),
            ("c", 1, {"status": "downloading"}, "cleared"),
            ("b", 29, {"migration_status": "success"}, "waits"),
            ("b", 31, {"migration_status": "success"}, "cleared"),
            ("b", 1, {"created_at": NOW - timedelta(hours=1)}, "waits"),
            ("b", 1, {}, "cleared"),
        ],
    )
    def test_what_may_be_on_its_way_there_is_counted(self, section, seconds_ago, fields, verdict):
        self.add(section, seconds_ago, **fields)
        assert self.verdict() == verdict

    @pytest.mark.parametrize(
        ("pool_id", "seconds_ago", "verdict"),
        [(1, 1, "waits"), (1, 700, "skipped"), (0, 1, "cleared")],
    )
    def test_a_migration_counts_where_its_copy_is(self, pool_id, seconds_ago, verdict):
        self.add("c", seconds_ago, migration_status="migrating")
        assert self.verdict(copy_in=pool_id) == verdict

    def test_a_volume_that_went_to_another_project_is_skipped(self):
        [(id_, volume)] = self.cloud.volumes.items()
        self.cloud.volumes[id_] = replace(volume, project_id="another")
        assert self.verdict() == "skipped"
