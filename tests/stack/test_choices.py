"""Which backend wins, on real Cinder, and what the operator is told of it."""

import json
import os
import random
import re

import pytest

from tests.support.commands import capability, cli, comes_to, only_line, show
from tests.support.planted import OTHER
from tools.sandbox import burst, images
from tools.sandbox.api import backend_of
from tools.sandbox.ceph import GIB, TIB, Osd
from tools.sandbox.cloud import OUR_FILTER, PLUGIN, rbd_backend

MIB = 2**20


@pytest.fixture(scope="module", autouse=True)
def drivers_of_the_tests():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
        yield


def explain(cloud, size, *flags):
    done = cli("explain", "--config-file", cloud.conf, "--size", size, "-f", "json", *flags)
    assert done.returncode == 0, done.stderr
    return {b["name"].split("@")[1].split("#")[0]: b for b in json.loads(done.stdout)["backends"]}


def records(scheduler):
    return re.findall(r"INFO .* Placed (.*?)(?:\x1b.*)?$", scheduler.output(), re.M)


def wait_for_ratios(cloud, *backends):
    cloud.wait_for_backends()
    comes_to(set(backends), lambda: {b for b, r in show(cloud).items() if r["report"] == "fresh"})


@pytest.mark.slow
def test_beside_another_driver_the_rbd_pools_take_most_of_a_burst_and_are_balanced(cloud, ceph):
    cloud.configure({**burst.quota_pools(ceph), "other": OTHER}, PLUGIN)
    cloud.start_volume()
    cloud.start_reporter()
    scheduler = cloud.start_scheduler()
    wait_for_ratios(cloud, *burst.QUOTAS)
    assert burst.run_in_order(cloud.api) == []
    elsewhere = [volume for volume in cloud.api.volumes() if backend_of(volume) == "other"]
    assert 0 < len(elsewhere) < burst.VOLUMES / 4
    assert burst.spread(burst.promised_over_quota(ceph)) <= 0.10
    assert len(records(scheduler)) == burst.VOLUMES
    [line] = (line for line in records(scheduler) if elsewhere[0]["id"] in line)
    assert line.endswith("the winner has no fresh report, and Cinder's own weigher puts it first")


@pytest.mark.slow
def test_observe_mode_places_a_burst_exactly_as_stock_cinder_does(cloud, ceph):
    def placements(options, **reporter):
        cloud.reset()
        ceph.remove_pools()
        # Close enough for Cinder to use all three, and so that no two ever tie.
        quotas = {"a": TIB, "b": TIB + 100 * MIB, "c": TIB + 200 * MIB}
        pools = [ceph.add_pool(name, quota_bytes=quota) for name, quota in quotas.items()]
        # With the true totals, both filters would refuse this pool.
        images.create(ceph, "c", "outside", 30 * TIB)
        cloud.configure({pool: rbd_backend(ceph, pool) for pool in pools}, options, **reporter)
        cloud.start_volume()
        cloud.start_reporter()
        cloud.start_scheduler()
        cloud.wait_for_backends()
        if reporter:
            wait_for_ratios(cloud, *pools)
        sizes = random.Random(1).choices((10, 20, 50, 100, 200), k=20)
        return [backend_of(cloud.api.create(size)) for size in sizes]

    stock = placements({})
    assert placements(PLUGIN | OUR_FILTER, observe_only=True) == stock
    assert set(stock) == {"a", "b", "c"}
    ours = [
        re.search(r"would have chosen \S+@(\w)", line)[1] for line in records(cloud.daemons[-1])
    ]
    assert (len(ours), set(ours)) == (len(stock), {"a", "b"})
    assert explain(cloud, 1)["c"]["refused_by"] is None
    assert "observe_only is set" in cli("explain", "--config-file", cloud.conf, "--size", 1).stdout


def fill_tiny(cloud, ceph):
    if "written" not in images.listed_sizes(ceph, "tiny"):
        images.create(ceph, "tiny", "written", 224 * MIB)
        images.write(ceph, "tiny", "written", 224 * MIB)
        comes_to(True, lambda: show(cloud)["tiny"]["fullest_osd_use"] >= 224 / 256)


class TestManyKindsOfBackend:
    """`left` and `right` share a disk with a neighbour. `silent` has no reporter."""

    @pytest.fixture(scope="class")
    @classmethod
    def cloud(cls, running_cloud, running_ceph, other_ceph):
        cloud, ceph = running_cloud, running_ceph
        other_ceph.add_osds([Osd(256 * MIB, root="tiny", store="memstore")])
        other_ceph.add_pool("tiny", rule=other_ceph.add_rule("tiny", root="tiny"))
        other_ceph.add_pool("alone")
        for pool in ("left", "right", "silent", "neighbour"):
            ceph.add_pool(pool)
        ceph.add_pool("busy", quota_bytes=100 * GIB)
        images.create(ceph, "busy", "outside", 1500 * GIB)
        images.create(ceph, "neighbour", "outside", 12 * TIB)
        images.create(other_ceph, "alone", "outside", 300 * GIB)
        backends = {
            "left": rbd_backend(ceph, "left"),
            "right": rbd_backend(ceph, "right", backend_availability_zone="east"),
            "busy": rbd_backend(ceph, "busy"),
            "alone": rbd_backend(other_ceph, "alone"),
            "tiny": rbd_backend(other_ceph, "tiny", max_over_subscription_ratio=10_000),
        }
        reported = list(backends)
        backends["silent"] = rbd_backend(ceph, "silent", backend_availability_zone="east")
        named = {name: {"volume_backend_name": name, **own} for name, own in backends.items()}
        cloud.configure({**named, "other": OTHER}, PLUGIN)
        cloud.start_volume()
        cloud.reporter = cloud.start_reporter({"enabled_backends": ",".join(reported)})
        cloud.scheduler = cloud.start_scheduler()
        wait_for_ratios(cloud, *reported)
        for kind in ("left or alone", "tiny or busy", "left or busy or other", "right or left"):
            cloud.api.add_type(kind, "<or> " + kind.replace(" or ", " <or> "))
        yield cloud
        cloud.reset()
        ceph.remove_pools()
        for pool in ("tiny", "alone"):
            other_ceph.remove_pool(pool)

    def test_an_empty_pool_loses_when_a_neighbour_has_provisioned_its_disks(self, cloud):
        volume = cloud.api.create(1, volume_type="left or alone")
        assert backend_of(volume) == "alone"
        alone, left = (f"{cloud.host}@{name}#{name}" for name in ("alone", "left"))
        assert records(cloud.scheduler) == [
            f"volume {volume['id']} (1 GiB) on {alone}: candidates: {alone} 0.309, {left} 0.886"
        ]

    def test_a_disk_that_is_nearly_full_of_written_data_is_avoided(self, cloud, other_ceph):
        def tiny():
            return explain(cloud, 1, "--volume-type", "tiny or busy")["tiny"]

        assert tiny()["rank"] == 1
        fill_tiny(cloud, other_ceph)
        comes_to(2, lambda: tiny()["rank"])
        assert tiny()["weighed_ratio"] < 15
        assert backend_of(cloud.api.create(1, volume_type="tiny or busy")) == "busy"
        assert records(cloud.scheduler)[-1].endswith("are nearly full of written data")

    def test_scan_show_and_check_warn_of_that_disk_and_exit_as_ever(self, cloud, other_ceph):
        fill_tiny(cloud, other_ceph)
        done = {name: cli(name, "--config-file", cloud.conf) for name in ("scan", "show", "check")}
        print(*(each.stdout for each in done.values()), sep="\n")
        warning = "The HDDs (pool tiny) are nearly full: osd.1 at 88%."
        assert done["scan"].stdout.startswith(f"WARNING: {warning}")
        assert re.search(f"written data +warning +{re.escape(warning)}", done["check"].stdout)
        warned = r"INCOMPLETE: no fresh report for \S+@silent.*\n\nWARNING: .*@tiny are nearly full"
        assert re.match(warned, done["show"].stdout)
        assert not re.search("tiny.*raise", done["scan"].stdout + done["check"].stdout)
        assert (done["scan"].returncode, done["show"].returncode) == (0, 0)

    def test_on_request_the_filter_refuses_creates_there_and_nothing_else(self, cloud, other_ceph):
        fill_tiny(cloud, other_ceph)
        cloud.api.add_type("tiny", "tiny")
        volume = cloud.api.create(1, volume_type="tiny")
        assert volume["status"] == "available"
        cloud.scheduler.kill()
        cloud.scheduler = cloud.start_scheduler(OUR_FILTER, refuse_nearly_full=True)
        wait_for_ratios(cloud, "left", "right", "busy", "alone", "tiny")
        assert cloud.api.create(1, volume_type="tiny")["status"] == "error"
        assert "refuse_nearly_full is set" in cloud.scheduler.output()
        assert cloud.api.create(1, volume_type="tiny or busy")["status"] == "available"
        assert cloud.api.act(volume["id"], "os-extend", new_size=2)["size"] == 2
        assert cloud.api.snapshot(volume["id"])["status"] == "available"
        cloud.api.delete(volume["id"])

    def test_explain_names_the_filter_that_refuses_each_backend(self, cloud):
        found = explain(cloud, 1, "--volume-type", "right or left", "--availability-zone", "east")
        assert {name: found[name]["refused_by"] for name in ("right", "left", "silent")} == {
            "right": None,
            "left": "AvailabilityZoneFilter",
            "silent": "CapabilitiesFilter",
        }
        done = cli("explain", "--config-file", cloud.conf, "--size", 1, "--volume-type", "gold")
        assert "no volume type gold; give one of these" in only_line(done, 2)

    def test_a_frozen_or_disabled_backend_is_shown_and_is_not_called_down(self, cloud, request):
        cloud.set_disabled("left", True)
        request.addfinalizer(lambda: cloud.set_disabled("left", False))
        busy = {"host": f"{cloud.host}@busy"}
        cloud.api.call("PUT", "/os-services/freeze", busy)
        request.addfinalizer(lambda: cloud.api.call("PUT", "/os-services/thaw", busy))
        held = show(cloud)
        assert [(held[name]["service"], held[name]["report"]) for name in ("left", "busy")] == [
            ("disabled", "fresh"),
            ("frozen", "fresh"),
        ]
        checks = cli("check", "--config-file", cloud.conf).stdout
        assert re.search(r"success +\S+@busy \(frozen\)", checks)
        assert "is not up" not in checks
        assert explain(cloud, 1)["left"]["service"] == "disabled"
        assert (
            "@left: it is disabled"
            in cli("explain", "--config-file", cloud.conf, "--size=1").stdout
        )

    @pytest.mark.parametrize(
        "weighers",
        ["VirtualUsageWeigher", "VirtualUsageWeigher,CapacityWeigher,AllocatedCapacityWeigher"],
    )
    def test_explain_s_first_backend_gets_the_next_volume(self, cloud, weighers):
        cloud.scheduler.kill()
        cloud.scheduler = cloud.start_scheduler(
            {"scheduler_default_weighers": weighers},
            ratio_offsets="busy:-14.5",
            weight_multiplier=1.5,
        )
        wait_for_ratios(cloud, "left", "right", "busy", "alone", "tiny")
        draw, winners = random.Random(weighers), set()
        for _ in range(12):
            size = draw.choice((1, 40, 400, 3000))
            asked = {
                "volume_type": draw.choice((None, "left or alone", "left or busy or other")),
                "availability_zone": draw.choice((None, None, "nova", "east")),
            }
            asked = {key: value for key, value in asked.items() if value}
            flags = (f"--{key.replace('_', '-')}={value}" for key, value in asked.items())
            first = [name for name, b in explain(cloud, size, *flags).items() if b["rank"] == 1]
            volume = cloud.api.create(size, **asked)
            assert first == ([backend_of(volume)] if volume["status"] == "available" else [])
            winners.update(first)
        assert len(winners) >= 3

    def test_an_avoided_backend_ranks_last_and_is_never_refused(self, cloud):
        cloud.scheduler.kill()
        cloud.scheduler = cloud.start_scheduler(avoid_backends="alone,left")
        wait_for_ratios(cloud, "left", "right", "busy", "alone", "tiny")
        ranked = [name for name, backend in explain(cloud, 1).items() if backend["rank"]]
        assert set(ranked[-2:]) == {"alone", "left"}
        assert cloud.api.create(1, volume_type="left or alone")["status"] == "available"
        assert capability(cloud, "virtual_usage_ratio")["other"] is None
