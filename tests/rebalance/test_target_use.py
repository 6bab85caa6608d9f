"""`--target-use` and the default ceiling, judged by real OSDs."""

import pytest

from tests.support.volume_site import MIB, Site, left
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.cloud import rbd_backend
from tools.sandbox.fill import settled_use

# Pool `safe` has two copies on one host each. Without an OSD, its neighbour gets all of its data.
OSDS = [
    Osd(2 * GIB, root="full", store="memstore"),
    *(Osd(GIB, root="safe", host=host, store="memstore") for host in "aabb"),
]


@pytest.fixture(scope="module")
def running_site(running_cloud, sandbox):
    ceph = Ceph(sandbox, OSDS, redundant=True)
    ceph.add_pool("full", rule=ceph.add_rule("full", "full"))
    ceph.add_pool("safe", copies=2, rule=ceph.add_rule("safe", "safe", domain="host"), pg_num=64)
    yield Site(running_cloud, ceph, {name: rbd_backend(ceph, name) for name in ("full", "safe")})
    running_cloud.reset()


def uses(site):
    """Of the one OSD, and of the fullest of the others."""
    used = settled_use(site.ceph)
    return used[0] / (2 * GIB), max(used[osd] for osd in range(1, 5)) / GIB


def test_the_target_is_reached_by_ceph_s_figures_although_the_largest_maps_overstate(site):
    site.fill("full", 1, 1, objects=200, mib_in_each=1)
    site.fill("full", *[1] * 8, objects=36, mib_in_each=4)
    assert uses(site)[0] > 0.74
    said = site.rebalance("--target-use=55%", "--apply", "--yes", timeout=400).stderr
    print(said, after := uses(site))
    assert "Ceph shows no OSD above 55%." in said
    assert 0.55 - 144 * MIB / (2 * GIB) < after[0] <= 0.55 >= after[1]


def test_a_target_that_cannot_be_reached_names_what_stands_in_the_way(site):
    site.fill("full", *[1] * 10, objects=36, mib_in_each=4)
    uses(site)
    done = site.rebalance("--target-use=20%", "--apply", "--yes", status=1, timeout=400)
    print(done.stdout, done.stderr, after := uses(site))
    assert "An OSD of pool safe would pass 20%" in done.stdout
    assert "above the target of 20%" in done.stderr
    assert 0.05 < after[1] <= 0.2 < after[0]


def test_a_drain_stops_where_the_destination_could_not_recover(site):
    site.fill("full", *[1] * 10, objects=36, mib_in_each=4)
    uses(site)
    assert "could not recover pool safe" in "".join(left(site.plan("--drain=full")).values())
    site.rebalance("--drain=full", "--apply", "--yes", status=1, timeout=400)
    used = settled_use(site.ceph)
    print(after_a_loss := (used[1] + used[2]) / GIB)
    # The last move that was made left room for a second one.
    assert 0.9 - 2 * 144 * MIB / GIB < after_a_loss < 0.9
