"""A drain onto the disks that it frees, and Cinder's own verdict on what a backend can take."""

import itertools
import json
import subprocess
import sys

import pytest

from tests.support.plans import planned, with_quotas
from tests.support.volume_site import Site
from tools.generated_clouds import Described
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.cloud import rbd_backend


@pytest.fixture(scope="module")
def running_site(running_cloud, sandbox):
    ceph = Ceph(sandbox, [Osd(round(7.75 * GIB), store="memstore")])
    backends = {
        "old": rbd_backend(ceph, ceph.add_pool("old")),
        "new": rbd_backend(ceph, ceph.add_pool("new"), max_over_subscription_ratio=1),
    }
    yield Site(running_cloud, ceph, backends)
    running_cloud.reset()


def test_disks_that_are_two_thirds_full_are_drained_onto_themselves(site):
    ids = site.fill("old", *[1] * 5, objects=256, mib_in_each=4)
    site.ceph.wait_for_stored("old", 5 * GIB)
    assert 64 < site.ceph.command("osd df")["nodes"][0]["utilization"] < 66
    said = site.rebalance("--drain=old", "--apply", "--yes", timeout=400).stderr
    assert "5 moved, 0 skipped, 0 failed" in said
    assert set(map(site.where, ids)) == {"new"}
    assert "FULL" not in site.ceph.monitor.output()


def test_a_move_is_planned_exactly_when_cinder_s_capacity_filter_would_pass_it():
    names = "total_capacity_gb free_capacity_gb provisioned_capacity_gb reserved_percentage"
    names += " max_over_subscription_ratio"
    values = ((0, 1000), (40, 900), (0, 850, 950, 1900), (0, 10), (0.5, 1.0, 2.0))
    cases = [
        (dict(zip(names.split(), figures, strict=True)), size, kind)
        for *figures, size, kind in itertools.product(*values, (50, 100), ("thin", "thick"))
    ]
    judge = """
import json, logging, sys
from cinder import objects
objects.register_all()
from cinder.scheduler import host_manager
from cinder.scheduler.filters.capacity_filter import CapacityFilter
logging.disable()
for capabilities, size, kind in json.load(sys.stdin):
    state = host_manager.PoolState("host@b", None, {}, "b")
    vars(state).update(capabilities, thin_provisioning_support=True)
    request = {"size": size, "volume_type": {"extra_specs": {"provisioning:type": kind}}}
    print(CapacityFilter().backend_passes(state, request))
"""
    verdicts = subprocess.check_output(
        [sys.executable, "-c", judge], input=json.dumps(cases), text=True
    ).split()

    def is_planned(capabilities, size, kind):
        cloud = Described([with_quotas()])
        cloud.add("a", size)
        cloud.capabilities["b"] |= capabilities
        cloud.extra_specs["default"] = {"provisioning:type": kind}
        return bool(planned(cloud, drained={"a"}).moves)

    assert 50 < verdicts.count("True") < len(cases) - 50
    judged = zip(cases, verdicts, strict=True)
    assert [case for case, verdict in judged if str(is_planned(*case)) != verdict] == []
