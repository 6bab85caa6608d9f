"""Written data on BlueStore, judged by `ceph osd df` and by what Ceph counts against a quota."""

import json
import random
from pathlib import Path

import pytest
import rbd
from oslo_config import cfg

from capacity_reporter.service.manager import ReporterManager
from capacity_reporter.service.metrics import _Collector
from capacity_reporter.settings import Login, Settings
from capacity_reporter.watch.watcher import Watcher
from tests.support.commands import cli, comes_to, scan
from tools.sandbox import fill, images
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.processes import Sandbox, run, wait_until

MIB = 2**20
# Objects of 128 KiB, so that chance moves a small OSD's share by only about 1%.
SMALL_OBJECTS = 17


@pytest.fixture(scope="module")
def running_ceph():
    with Sandbox() as sandbox:
        apart = Osd(8 * GIB, root="apart")
        ceph = Ceph(sandbox, [*[Osd(GIB)] * 3, Osd(3 * GIB // 2), apart], redundant=True)
        ceph.set_balancer(active=False)
        ceph.add_rule("apart", root="apart")
        ceph.command("config set", who="osd", name="osd_snap_trim_sleep_hdd", value="0")
        yield ceph


@pytest.fixture
def ceph(running_ceph):
    yield running_ceph
    running_ceph.remove_pools()
    wait_until(lambda: max(n["kb_used_data"] for n in osds(running_ceph)) < 2**14, "the space", 120)


def osds(ceph):
    return sorted(ceph.command("osd df")["nodes"], key=lambda node: node["id"])


def fullest_osd(ceph):
    fill.settled_use(ceph)
    return max(node["utilization"] for node in osds(ceph)[:4]) / 100


def counted(ceph, pool):
    fill.settled_use(ceph)
    return ceph.quota_used_bytes(pool)


def write_image(ceph, pool, size_bytes, name="image", **options):
    size_bytes -= size_bytes % (4 * MIB)
    images.create(ceph, pool, name, size_bytes, **options)
    images.write(ceph, pool, name, size_bytes)


def write_at(ceph, pool, offsets, length, name="image"):
    with ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
        for offset in offsets:
            image.write(b"\x5a" * length, offset)


def table(ceph, *flags):
    done = cli("scan", "--ceph-conf", ceph.conf, *flags)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return done.stdout


def three_copies(ceph):
    return ceph.add_pool("p", copies=3, pg_num=32)


def erasure_coding(ceph):
    profile = ["k=2", "m=1", "crush-failure-domain=osd"]
    ceph.command("osd erasure-code-profile set", name="two-one", profile=profile)
    ceph.add_pool("p", rule="apart")
    return ceph.add_pool("chunks", erasure_profile="two-one", pg_num=32)


def beside_a_neighbour(ceph):
    # With three placement groups, it fills the disks unevenly.
    write_image(ceph, ceph.add_pool("neighbour", copies=2, pg_num=3), 400 * MIB)
    return three_copies(ceph)


@pytest.mark.parametrize("layout", [three_copies, erasure_coding, beside_a_neighbour])
def test_writing_what_is_writable_brings_the_fullest_osd_to_the_nearfull_ratio(ceph, layout):
    data_pool = layout(ceph)
    ceph.wait_until_clean()
    use, said = fullest_osd(ceph), scan(ceph)[data_pool]
    assert (said["fullest_osd_use"], said["nearly_full"]) == (pytest.approx(use, abs=0.005), False)
    write_image(ceph, "p", said["writable_bytes"], order=SMALL_OBJECTS, data_pool=data_pool)
    print(f"{layout.__name__}: from {use:.1%} to {fullest_osd(ceph):.1%}")
    assert fullest_osd(ceph) == pytest.approx(0.85, abs=0.03)


def test_writing_what_is_writable_brings_a_quota_to_the_nearfull_ratio(ceph):
    write_image(ceph, ceph.add_pool("p", copies=3, pg_num=32, quota_bytes=400 * MIB), 100 * MIB)
    ceph.rbd("snap", "create", "p/image@before")
    images.write(ceph, "p", "image", 40 * MIB)
    used, said = counted(ceph, "p"), scan(ceph)["p"]
    assert said["quota_used_bytes"] == used
    write_image(ceph, "p", said["writable_bytes"], name="more")
    print(f"a quota: to {counted(ceph, 'p') / (400 * MIB):.1%}")
    assert counted(ceph, "p") / (400 * MIB) == pytest.approx(0.85, abs=0.03)


def sample_labels(sample):
    return "{" + ",".join(f'{name}="{value}"' for name, value in sample.labels.items()) + "}"


def test_osds_at_87_percent_get_ceph_s_warning_ours_and_an_alert(ceph, tmp_path):
    ceph.add_pool("p", pg_num=1)
    ceph.wait_until_clean()
    pool_id = ceph.client.pool_lookup("p")
    [osd] = ceph.command("pg map", pgid=f"{pool_id}.0")["up"]
    fill.settled_use(ceph)
    node = osds(ceph)[osd]
    write_image(ceph, "p", round((0.872 * node["kb"] - node["kb_used"]) * 1024))
    assert fullest_osd(ceph) == pytest.approx(0.87, abs=0.015), osds(ceph)
    wait_until(lambda: "OSD_NEARFULL" in ceph.command("health")["checks"], "Ceph's warning")
    warning = f"WARNING: The HDDs (pool p) are nearly full: osd.{osd} at {fullest_osd(ceph):.0%}."
    assert table(ceph).startswith(warning)

    watcher = Watcher(Settings(), logins=[Login(str(ceph.conf))])
    watcher.walk_once()
    manager = ReporterManager(cfg.ConfigOpts(), watcher, cast=print)
    series = [
        {
            "series": sample.name + sample_labels(sample),
            "values": f"{sample.value:f}+0x10",
        }
        for family in _Collector(manager).collect()
        for sample in family.samples
        if "fsid" in sample.labels
    ]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing", pool="p"})',
        "eval_time": "8m",
        "exp_samples": [{"labels": '{alertname="PoolNearlyFull"}', "value": 1}],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    rules = {"rule_files": [str(Path("etc/alerts.yml").resolve())], "tests": [test]}
    (tmp_path / "test.yml").write_text(json.dumps(rules))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "test.yml")


def test_snapshots_take_a_quota_s_capacity(ceph):
    write_image(ceph, ceph.add_pool("p", rule="apart", quota_bytes=512 * MIB), 128 * MIB)
    for name in "ab":
        ceph.rbd("snap", "create", f"p/image@{name}")
        images.write(ceph, "p", "image", 128 * MIB)
    assert counted(ceph, "p") // MIB == 384
    pool = scan(ceph, "--size", "128M")["p"]
    assert (pool["own_ratio"], pool["available_volume_count"]) == (0.5, 1)


def test_scattered_small_writes_use_up_a_quota(ceph):
    images.create(ceph, ceph.add_pool("p", rule="apart", quota_bytes=2 * GIB), "image", 2 * GIB)
    write_at(ceph, "p", range(4 * MIB - 4096, round(0.95 * 2 * GIB), 4 * MIB), 4096)
    used, pool = counted(ceph, "p"), scan(ceph)["p"]
    assert (pool["quota_used_bytes"], pool["nearly_full"], pool["writable_bytes"]) == (
        used,
        True,
        0,
    )
    assert pool["stored_bytes"] < 40 * MIB
    assert table(ceph).startswith("WARNING: Pool p has used 95% of its quota")


def test_a_pool_that_ceph_has_marked_full_says_so_and_has_room_for_no_volume(ceph):
    write_image(ceph, ceph.add_pool("p", rule="apart"), 64 * MIB)
    ceph.set_quota("p", 64 * MIB)
    comes_to(True, lambda: scan(ceph)["p"]["full"])
    flags = ("--ratio", "4", "--size", "64M")
    assert scan(ceph, *flags)["p"]["available_volume_count"] == 0
    assert table(ceph, *flags).startswith("WARNING: Pool p is full")


def test_a_journal_that_no_peer_reads_is_in_the_written_figures(ceph):
    ceph.add_pool("p", rule="apart", quota_bytes=GIB)
    ceph.rbd("create", "p/image", "--size", "600M", "--image-feature", "exclusive-lock,journaling")
    # What a peer's rbd-mirror does, before it stops reading.
    with ceph.client.open_ioctx("p") as ioctx:
        with rbd.Image(ioctx, "image") as image:
            header = f"journal.{image.id()}"
        # cls_journal's client_register: the client's id, and its data.
        ioctx.execute(header, "journal", "client_register", b"\4\0\0\0peer" + bytes(4))
    write_at(ceph, "p", [0] * 450, MIB)
    used, pool = counted(ceph, "p"), scan(ceph)["p"]
    assert pool["quota_used_bytes"] == used > 450 * MIB
    assert pool["writable_bytes"] == pytest.approx(0.85 * GIB - used, abs=1)
    assert pool["stored_bytes"] > 450 * MIB
    # It looks like the image's own data, until there is more of it than the image could hold.
    assert pool["own_ratio"] == 600 / 1024


@pytest.mark.parametrize(
    ("snapshots", "writes", "length"), [(1, 500, 4096), (3, 1000, 4096), (3, 300, 65536)]
)
def test_snapshot_bytes_is_what_deleting_the_snapshots_frees(ceph, snapshots, writes, length):
    def allocated():
        fill.settled_use(ceph)
        [stats] = (pool["stats"] for pool in ceph.command("df")["pools"] if pool["name"] == "p")
        return stats["bytes_used"] / 2

    ceph.add_pool("p", copies=2, pg_num=16)
    # An empty volume too, so that what is provisioned says nothing of what the snapshots hold.
    images.create(ceph, "p", "empty", 10 * GIB)
    draw = random.Random(1)
    for name in "ab":
        write_image(ceph, "p", 128 * MIB, name)
        for number in range(snapshots):
            ceph.rbd("snap", "create", f"p/{name}@{number}")
            write_at(ceph, "p", draw.sample(range(0, 128 * MIB, length), writes), length, name)
    before, said = allocated(), scan(ceph)["p"]["snapshot_bytes"]
    for name in "ab":
        ceph.rbd("snap", "purge", f"p/{name}")
    with ceph.client.open_ioctx("p") as ioctx:
        wait_until(lambda: not ioctx.get_stats()["num_object_clones"], "the trimming", 120)
    freed = before - allocated()
    print(f"said {said / MIB:.1f} MiB, and {freed / MIB:.1f} were freed")
    assert said == pytest.approx(freed, rel=0.25)


def test_an_osd_that_is_down_makes_no_quota_nearly_full(ceph, request):
    write_image(ceph, ceph.add_pool("p", copies=3, pg_num=32, quota_bytes=512 * MIB), 400 * MIB)
    fill.settled_use(ceph)
    ceph.command("osd set", key="noout")
    ceph.osds[3].kill()
    request.addfinalizer(ceph.osds[3].start)
    ceph.command("osd down", ids=["3"])
    ceph.wait_for_stored("p", 0.85 * 512 * MIB)
    # A group serves no read until the dead OSD's lease has run out, which can take 16 s.
    with ceph.client.open_ioctx("p") as ioctx:
        for stored in ioctx.list_objects():
            stored.stat()
    pool = scan(ceph)["p"]
    assert not pool["nearly_full"]
    assert (pool["quota_used_bytes"] // MIB, pool["stored_bytes"] // MIB) == (400, 400)
