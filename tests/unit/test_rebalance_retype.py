"""Which retypes a drain makes, and what it says of those that it does not."""

from dataclasses import replace

import pytest

from capacity_reporter.cloud.records import TypeRules, VolumeType
from capacity_reporter.planning.rebalance.facts import Limits
from capacity_reporter.planning.rebalance.planner import make_plan
from tests.unit.test_rebalance import DRAIN_A, GIB, OTHER_FSID, pile, reasons, with_quotas
from tests.unit.test_rebalance_live import attached
from tests.unit.test_rebalance_rules import described
from tools.generated_clouds import Described

ZONES = "RESKEY:availability_zones"


def typed(specs=(), new_type=(), quotas=(), layout=None, facts_of=described, cloud=None, **fields):
    """Type `old` is for backend a alone, and `new` for the others."""
    cloud = cloud or pile(layout or with_quotas("abc"), count=3, volume_type="old", **fields)
    cloud.extra_specs["old"] = {"volume_backend_name": "a"}
    cloud.extra_specs["new"] = {"volume_backend_name": "s!= a"} | dict(specs)
    types = {"old": VolumeType("1"), "new": VolumeType("2", **dict(new_type))}
    return replace(facts_of(cloud), type_rules=TypeRules(types, {"project": dict(quotas)}))


def retyped(facts, **limits):
    return make_plan(facts, Limits(retypes={"old": "new"}, **DRAIN_A, **limits))


def test_a_retype_by_the_driver_s_copy_stays_thin_and_is_announced():
    plan = retyped(typed({"RESKEY:availability_zones": "nova"}))
    assert (plan.version, plan.copy_bytes) == (2, 30 * GIB)
    assert "from old to new: 3. Their users will see the new type" in plan.notes[0]


@pytest.mark.parametrize("changes", [{"specs": {"any:thing": "x"}}, {"new_type": {"qos_id": "q"}}])
def test_a_retype_through_a_host_needs_the_flag_and_costs_its_full_size(changes):
    facts = typed(**changes)
    assert reasons(retyped(facts)) == {"full_copy"}
    assert retyped(facts, allows_full_copies=True).copy_bytes == 300 * GIB


def test_the_old_type_s_specs_also_decide_how_cinder_copies():
    facts = typed()
    facts.catalog.extra_specs["old"]["any:thing"] = "x"
    assert reasons(retyped(facts)) == {"full_copy"}


def in_two_clusters():
    cloud = Described([with_quotas("a"), replace(with_quotas("b"), fsid=OTHER_FSID)])
    cloud.add("a", 100, volume_type="old")
    return cloud


def with_b_in_another_zone():
    cloud = pile(count=1, volume_type="old")
    cloud.services["b"] = replace(cloud.services["b"], availability_zone="east")
    return cloud


@pytest.mark.parametrize(
    ("facts", "said"),
    [
        (
            typed(new_type={"qos_id": "q"}, facts_of=attached),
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
            replace(typed(), type_rules=TypeRules({"new": VolumeType("2")}, {})),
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
                replace(typed(), disk_geometries={name: "4k"}),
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
            replace(typed(), type_rules=replace(typed().type_rules, quotas_left={})),
            "over_quota: Its project's quota is unknown.",
        ),
    ],
)
def test_a_retype_is_left_unless_every_outcome_is_known_to_be_safe(facts, said):
    plan = retyped(facts, is_live=True, includes_attached=True, allows_full_copies=True)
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
