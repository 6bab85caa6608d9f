"""Which retypes a drain makes, and what it says of those that it does not."""

from dataclasses import replace

import pytest

from capacity_reporter.model.cinder import VolumeType
from tests.support.plans import (
    GIB,
    OTHER_FSID,
    attach,
    drained,
    pile,
    reasons,
    retyped,
    typed,
    with_quotas,
)
from tools.generated_clouds import Described

ZONES = "RESKEY:availability_zones"


def with_rules(cloud, **changes):
    cloud.parts["type_rules"] = replace(cloud.parts["type_rules"], **changes)
    return cloud


def with_4k_on(name):
    cloud = typed()
    cloud.configured["disk_geometries"] = {name: "4k"}
    return cloud


def qos(id_, kind):
    return {"qos_id": id_, "qos_kind": kind}


@pytest.mark.parametrize(
    ("old", "new", "is_alike"),
    [
        ({}, {}, True),
        (qos("gold", 0), qos("golden", 0), True),
        (qos("gold", None), qos("from an older capture", None), True),
        (qos("gold", 0), qos("silver", 1), False),
        ({}, qos("gold", 0), False),
    ],
)
def test_a_retype_between_types_that_are_alike_to_cinder_is_never_planned(old, new, is_alike):
    cloud = typed(old_type=old, new_type=new)
    cloud.extra_specs["old"] = dict(cloud.extra_specs["new"])
    plan = retyped(cloud, allows_full_copies=True)
    assert (len(plan.moves), reasons(plan)) == ((0, {"retype_same"}) if is_alike else (3, set()))
    assert len(drained(cloud).moves) == 3


def test_a_retype_by_the_driver_s_copy_stays_thin_and_is_announced():
    plan = retyped(typed({"RESKEY:availability_zones": "nova"}))
    assert (plan.version, plan.copy_bytes) == (2, 30 * GIB)
    assert "from old to new: 3. Their users will see the new type" in plan.notes[0]


@pytest.mark.parametrize("changes", [{"specs": {"any:thing": "x"}}, {"new_type": {"qos_id": "q"}}])
def test_a_retype_through_a_host_needs_the_flag_and_costs_its_full_size(changes):
    cloud = typed(**changes)
    assert reasons(retyped(cloud)) == {"full_copy"}
    assert retyped(cloud, allows_full_copies=True).copy_bytes == 300 * GIB


def test_the_old_type_s_specs_also_decide_how_cinder_copies():
    cloud = typed()
    cloud.extra_specs["old"]["any:thing"] = "x"
    assert reasons(retyped(cloud)) == {"full_copy"}


def in_two_clusters():
    cloud = Described([with_quotas("a"), replace(with_quotas("b"), fsid=OTHER_FSID)])
    cloud.add("a", 100, volume_type="old")
    return cloud


def with_b_in_another_zone():
    cloud = pile(count=1, volume_type="old")
    cloud.services["b"] = replace(cloud.services["b"], availability_zone="east")
    return cloud


@pytest.mark.parametrize(
    ("cloud", "said"),
    [
        (
            attach(typed(new_type={"qos_id": "q"})),
            "retype_untested: It is attached, and the types' QoS differs.",
        ),
        (typed(is_encrypted=True), "retype_untested: One of the two types is encrypted."),
        (
            typed(new_type={"is_encrypted": True}),
            "retype_untested: One of the two types is encrypted.",
        ),
        (
            typed({"multiattach": "<is> True"}),
            "retype_untested: One of the two types has multiattach.",
        ),
        (
            typed({"replication_enabled": "<is> True"}),
            "retype_untested: One of the two types has replication_enabled.",
        ),
        (
            typed(new_type={"project_ids": frozenset({"other"})}),
            "retype_refused: Its project has no access to type new.",
        ),
        (
            typed({"provisioning:max_vol_size": "99"}),
            "retype_refused: Type new does not allow its size.",
        ),
        (
            typed({"provisioning:min_vol_size": "101"}),
            "retype_refused: Type new does not allow its size.",
        ),
        (
            with_rules(typed(), types={"new": VolumeType("2")}),
            "retype_refused: One of the two types is gone.",
        ),
        (
            typed({"volume_backend_name": "<or> a <or> b"}),
            "retype_elsewhere: host@a takes type new. It is the volume's own backend, so Cinder "
            "would leave the volume there.",
        ),
        (
            typed(cloud=in_two_clusters()),
            "retype_elsewhere: host@b takes type new. It is in another Ceph cluster.",
        ),
        (
            typed({ZONES: "nova,east"}, cloud=with_b_in_another_zone()),
            "retype_elsewhere: host@b takes type new. It is in another availability zone.",
        ),
        *(
            (
                with_4k_on(name),
                "retype_elsewhere: host@b takes type new. It has another disk_geometry.",
            )
            for name in ("host@a", "host@b")
        ),
        (typed({"volume_backend_name": "none"}), "no_destination: None takes type new."),
        (typed({ZONES: "east"}), "no_destination: None takes type new."),
        (
            typed(quotas={"volumes_new": 0}),
            "over_quota: It needs 1 of volumes_new, and 0 is left.",
        ),
        (
            with_rules(typed(), quotas_left={}),
            "over_quota: Its project's quota is unknown.",
        ),
    ],
)
def test_a_retype_is_left_unless_every_outcome_is_known_to_be_safe(cloud, said):
    plan = retyped(cloud, is_live=True, includes_attached=True, allows_full_copies=True)
    assert (plan.moves, {f"{each.reason}: {each.detail}" for each in plan.skipped}) == ((), {said})


def test_one_backend_that_is_full_rules_out_all_that_the_scheduler_could_pick():
    nearly_full = retyped(typed(layout=with_quotas("abc", nearfull=True)))
    assert (reasons(nearly_full), nearly_full.moves) == ({"retype_elsewhere"}, ())
    assert "nearly full" in nearly_full.skipped[0].detail
    tight = retyped(typed(layout=with_quotas("abc", stored_bytes=845 * GIB)))
    assert (reasons(tight), tight.moves) == ({"does_not_fit"}, ())


def test_a_type_takes_a_volume_of_just_its_least_and_most_size():
    limits = {f"provisioning:{end}_vol_size": "100" for end in ("min", "max")}
    assert len(retyped(typed(limits), allows_full_copies=True).moves) == 3


@pytest.mark.parametrize("quotas", [{"gigabytes_new": 200, "gigabytes_old": 0}, {"volumes_new": 2}])
def test_retypes_together_keep_to_the_project_s_quota(quotas):
    assert len(retyped(typed(quotas=quotas)).moves) == 2
