import csv
import io
import json
import os
import pty
import re
import subprocess

import pytest
import rados

from tests.support.commands import by_name, cli, comes_to, only_line, scan
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import BIN, rbd_backend, write_conf
from tools.sandbox.processes import free_port

AWKWARD_NAMES = ["[bold]x[\\bold]", "=1+1", 'a,"b"', "bell\x07\x1b[2J\nline", "тома"]


def totals(pool):
    keys = ("provisioned_bytes", "trash_bytes", "committed_bytes")
    return pool["image_count"], *(pool[key] / GIB for key in keys)


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = os.environ | {"COLUMNS": "80", "TERM": "xterm"}
    command = [BIN / "capacity-reporter", *arguments]
    subprocess.run(command, stdout=theirs, stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", shown)


def test_ten_thousand_images_are_counted_exactly_and_nothing_is_written(ceph):
    total = images.populate(ceph, ceph.add_pool("p"), 10_000)
    writes = ceph.osd_counters()["op_w"], ceph.osd_counters()["op_rw"]
    pool = scan(ceph)["p"]
    assert (ceph.osd_counters()["op_w"], ceph.osd_counters()["op_rw"]) == writes
    assert (pool["image_count"], pool["provisioned_bytes"]) == (10_000, total)
    assert total == images.provisioned_bytes(ceph, "p")
    assert pool["scan_seconds"] > 0


def test_every_kind_of_image_counts_once(ceph, tmp_path):
    ceph.add_pool("p")
    ceph.add_pool("data")
    for command in (
        "create p/plain --size 1G",
        "create p/old --size 2G --image-format 1",
        "namespace create p/tenant",
        "create p/tenant/plain --size 4G",
        "create p/parent --size 8G",
        "snap create p/parent@s",
        "clone p/parent@s p/clone --rbd-default-clone-format 2",
        "resize p/clone --size 16G",
        "create p/elsewhere --size 32G --data-pool data",
        "create p/binned --size 64G",
        "trash mv p/binned",
        "create p/tenant/binned --size 128G --data-pool data",
        "trash mv p/tenant/binned",
        "create p/shrunk --size 999G",
        "snap create p/shrunk@large",
        "resize p/shrunk --size 256G --allow-shrink",
    ):
        ceph.rbd(*command.split())
    pools = scan(ceph)
    listed = 1 + 2 + 4 + 8 + 16 + 32 + 256
    assert totals(pools["p"]) == (7, listed, 64 + 128, listed - 32 + 64)
    assert totals(pools["data"]) == (0, 0, 0, 32 + 128)

    sections = {"DEFAULT": {"enabled_backends": "b"}, "b": rbd_backend(ceph, "p")}
    conf = write_conf(tmp_path / "c", sections | {"capacity_reporter": {"count_trash": False}})
    pools = by_name(cli("scan", "--config-file", conf, "-f", "json"), "pools")
    assert totals(pools["p"]) == (7, listed, 64 + 128, listed - 32)

    listing = cli("scan", "--ceph-conf", ceph.conf, "--images", "--pool", "data", "-f", "csv")
    rows = [(r["namespace"], r["name"]) for r in csv.DictReader(io.StringIO(listing.stdout))]
    assert rows == [("tenant", "binned"), ("", "elsewhere")]


@pytest.mark.parametrize("image_format", [1, 2])
def test_a_live_migration_counts_at_its_target_only(ceph, image_format):
    ceph.add_pool("from")
    ceph.add_pool("to")
    ceph.rbd("create", "from/moving", "--size", "10G", "--image-format", image_format)
    ceph.rbd("migration", "prepare", "from/moving", "to/moving")
    for next_step in ("execute", "commit", None):
        pools = scan(ceph)
        assert (totals(pools["from"]), totals(pools["to"])) == ((0, 0, 0, 0), (1, 10, 0, 10))
        if next_step:
            ceph.rbd("migration", next_step, "to/moving")


def test_an_image_with_no_header_or_no_size_is_named_and_the_rest_are_counted(ceph):
    ceph.add_pool("p")
    for name in ("good", "headless", "sizeless", "garbled"):
        images.create(ceph, "p", name, GIB)
    with ceph.client.open_ioctx("p") as ioctx:
        ioctx.remove_object(images.header_object(ioctx, "headless"))
        with rados.WriteOpCtx() as write:
            ioctx.remove_omap_keys(write, ("size",))
            ioctx.operate_write_op(write, images.header_object(ioctx, "sizeless"))
        with rados.WriteOpCtx() as write:
            ioctx.set_omap(write, ("size",), (b"abc",))
            ioctx.operate_write_op(write, images.header_object(ioctx, "garbled"))
    pool = scan(ceph, status=1)["p"]
    assert (totals(pool), pool["complete"]) == ((1, 1, 0, 1), False)
    assert sorted(pool["problems"]) == [
        "pool p: image garbled has no readable size",
        "pool p: image headless has no header",
        "pool p: image sizeless has no readable size",
    ]


def test_a_key_for_one_pool_counts_it_and_names_the_rest(ceph, tmp_path):
    for pool in ("mine", "theirs"):
        images.create(ceph, ceph.add_pool(pool), "image", GIB)
    narrow = ceph.add_user("narrow", osd="profile rbd pool=mine")
    pools = scan(ceph, "--id", narrow, status=1)
    assert (pools["mine"]["committed_bytes"], pools["theirs"]["committed_bytes"]) == (GIB, None)
    assert {pools["theirs"][f"{kind}_ratio"] for kind in ("own", "storage")} == {None}
    assert pools["mine"]["problems"] == ["pool theirs is not counted"]
    assert not pools["mine"]["complete"]

    sections = {
        "DEFAULT": {"enabled_backends": "b"},
        "b": rbd_backend(ceph, "mine", narrow),
        "capacity_reporter": {"ceph_user": ceph.add_user("reader", osd="profile rbd-read-only")},
    }
    done = cli("scan", "--config-file", write_conf(tmp_path / "c", sections), "-f", "json")
    assert by_name(done, "pools")["theirs"]["committed_bytes"] == GIB


def test_an_unread_pool_on_other_disks_may_keep_its_data_in_ours(ceph):
    ceph.add_pool("mine")
    ceph.add_pool("theirs")
    ceph.rbd("create", "theirs/image", "--size=2G", "--data-pool=mine")
    # No OSD is under this root, so the two pools share no disk.
    ceph.command("osd crush add-bucket", name="elsewhere", type="root")
    rule = ceph.add_rule("elsewhere", root="elsewhere")
    ceph.command("osd pool set", pool="theirs", var="crush_rule", val=rule)
    narrow = ceph.add_user("sees-mine", osd="profile rbd pool=mine")
    done = cli(
        "scan", "--ceph-conf", ceph.conf, "--id", narrow, "--timeout=1", "--pool=mine", "-fjson"
    )
    mine = by_name(done, "pools", status=1)["mine"]
    assert (mine["shares_disks_with"], mine["committed_bytes"]) == ([], 0)
    assert (mine["complete"], mine["problems"]) == (False, ["pool theirs is not counted"])
    assert not json.loads(done.stdout)["complete"]


def test_a_pool_behind_a_cache_tier_is_incomplete_and_as_full_as_the_tier(ceph, request):
    tier = {"pool": ceph.add_pool("base"), "tierpool": ceph.add_pool("hot", application="cache")}
    ceph.command("osd tier add", **tier)
    ceph.command("osd tier cache-mode", pool="hot", mode="writeback")
    ceph.command("osd tier set-overlay", pool="base", overlaypool="hot")

    @request.addfinalizer
    def remove_the_tier():
        ceph.command("osd tier cache-mode", pool="hot", mode="readproxy")
        ceph.command("osd tier remove-overlay", pool="base")
        ceph.command("osd tier remove", **tier)

    images.create(ceph, "base", "image", GIB)
    images.write(ceph, "base", "image", 2**23)
    before = scan(ceph, status=1)["base"]
    assert before["problems"] == [
        "pool base: its cache tier hot holds data that these numbers lack"
    ]
    assert (before["nearly_full"], before["writable_bytes"] > 2**40) == (False, True)

    ceph.set_quota("hot", 2**23)
    comes_to(True, lambda: scan(ceph, status=1)["base"]["nearly_full"])
    assert scan(ceph, status=1)["base"]["writable_bytes"] == 0
    assert "The cache tier hot of pool base is full" in cli("scan", "--ceph-conf", ceph.conf).stdout


def test_a_limited_key_s_many_unreadable_pools_are_said_once(ceph):
    for number in range(8):
        ceph.add_pool(f"p{number}", pg_num=1, application="cinder")
    narrow = ceph.add_user("one-of-many", osd="profile rbd pool=p0")
    done = cli("scan", "--ceph-conf", ceph.conf, "--id", narrow)
    assert "pools p1, p2, p3, p4 and 3 more: " in only_line(done, 1)
    cause, result, empty, *_ = done.stdout.splitlines()
    assert cause.startswith("INCOMPLETE: pools p1, p2, p3, p4 and 3 more: ")
    assert (result, empty) == ("INCOMPLETE: pools p1, p2, p3, p4 and 3 more are not counted", "")


def test_namespaces_and_images_show_what_is_written_and_never_guess(ceph):
    images.create(ceph, ceph.add_pool("p"), "mapped", 4 * GIB)
    images.write(ceph, "p", "mapped", 2**23)
    ceph.rbd("namespace", "create", "p/tenant")
    ceph.rbd("create", "p/tenant/unmapped", "--size", "2G", "--image-feature", "layering")

    def written(*flags):
        return cli("scan", "--ceph-conf", ceph.conf, "--written", *flags).stdout

    groups = json.loads(written("--by", "namespace", "-f", "json"))["groups"]
    assert [(g["namespace"], g["provisioned_bytes"], g["written_bytes"]) for g in groups] == [
        ("", 4 * GIB, 2**23),
        ("tenant", 2 * GIB, None),
    ]
    assert re.search(r"p +tenant +1 +2\.0 GiB +0 B +>=0 B", written("--by", "namespace"))
    listed = json.loads(written("--images", "-f", "json"))["images"]
    assert [image["written_bytes"] for image in listed] == [2**23, None]
    assert ",fsid,written_bytes,kind," in written("--images", "-f", "csv").splitlines()[0]
    assert re.search(r"4\.0 GiB +8\.0 MiB +0 B +p +mapped", written("--images"))


@pytest.mark.parametrize("flags", [("--limit", "5"), ("--written",)])
def test_a_flag_that_does_nothing_alone_gets_a_warning(ceph, flags):
    done = cli("scan", "--ceph-conf", ceph.conf, *flags)
    assert f"{flags[0]} has no effect here; add --images" in only_line(done, 0)
    assert done.stdout.startswith("Pool ")


def test_a_configuration_file_may_come_before_the_command(ceph, tmp_path):
    backend = rbd_backend(ceph, ceph.add_pool("p"), max_over_subscription_ratio=3)
    conf = write_conf(tmp_path / "c", {"DEFAULT": {"enabled_backends": "b"}, "b": backend})
    done = cli("--config-file", conf, "scan", "-f", "json")
    assert by_name(done, "pools")["p"]["allowed_ratio"] == 3


def test_a_legend_can_be_left_out(ceph):
    images.create(ceph, ceph.add_pool("p"), "image", GIB)
    for flags in ((), ("--images",)):
        whole, short = (
            cli("scan", "--ceph-conf", ceph.conf, *flags, *more).stdout.split("\n\n")
            for more in ((), ("--no-legend",))
        )
        assert len(short) == len(whole) - 1


def test_a_pool_just_created_is_empty(ceph):
    ceph.command("osd pool create", pool="new", pg_num=1)
    assert totals(scan(ceph)["new"]) == (0, 0, 0, 0)


def test_names_stay_text(ceph):
    for name in AWKWARD_NAMES:
        images.create(ceph, ceph.add_pool(name, application="cinder"), name, GIB)
    assert list(scan(ceph)) == AWKWARD_NAMES
    shown = [*AWKWARD_NAMES[:3], r"bell\x07\x1b[2J\nline", "тома"]
    for flags in ((), ("--images",)):
        table = cli("scan", "--ceph-conf", ceph.conf, *flags).stdout
        assert all(name in table for name in shown)
        assert table.replace("\n", "").isprintable()
        text = cli("scan", "--ceph-conf", ceph.conf, "-f", "csv", *flags).stdout
        names = {row["name"] for row in csv.DictReader(io.StringIO(text))}
        assert names == {*shown, "'=1+1"} - {"=1+1"}


def test_a_terminal_gets_a_progress_bar_and_a_table_of_80_columns(ceph):
    images.create(ceph, ceph.add_pool("cinder-volumes-" + "x" * 40, quota_bytes=GIB), "i", GIB)
    progress, table = on_a_terminal("scan", "--ceph-conf", ceph.conf).split("Disks ")
    assert "pools, " in progress
    assert re.search(r" 1  +1\.0 GiB  +\d+ B +0% +870\.4 MiB +1\.00x", table)
    assert max(map(len, table.splitlines())) <= 80


@pytest.mark.parametrize("command", ["serve", "scan", "show", "check"])
def test_a_missing_configuration_file(command):
    line = only_line(cli(command, "--config-file", "/nonexistent/cinder.conf"), 2)
    assert "/nonexistent/cinder.conf; give the path" in line


@pytest.mark.parametrize("command", ["serve", "scan"])
def test_no_rbd_backend(command, tmp_path):
    conf = write_conf(tmp_path / "c", {"DEFAULT": {"enabled_backends": "lvm"}})
    assert "no RBD backend among" in only_line(cli(command, "--config-file", conf), 2)


def test_a_missing_ceph_conf():
    line = only_line(cli("scan", "--ceph-conf", "/nonexistent/ceph.conf"), 2)
    assert "No such file or directory); give a readable ceph.conf" in line


def test_an_unknown_pool(ceph):
    ceph.add_pool("volumes")
    line = only_line(cli("scan", "--ceph-conf", ceph.conf, "--pool", "volume"), 2)
    assert "no pool is named volume; give one of: volumes" in line


@pytest.mark.parametrize(
    ("key", "says"),
    [
        ("AQAAAAAAAAAAABAAAAAAAAAAAAAAAAAAAAAAAA==", "the key is wrong"),
        ("hunter2", "no usable key"),
    ],
    ids=["wrong", "malformed"],
)
def test_a_bad_key(ceph, tmp_path, key, says):
    keyring = write_conf(tmp_path / "keyring", {"client.admin": {"key": key}})
    line = only_line(cli("scan", "--ceph-conf", ceph.conf, "--keyring", keyring), 1)
    assert says in line
    assert "`ceph auth get client.admin`" in line
    assert key not in line


def test_an_unreachable_monitor(ceph, tmp_path):
    conf = tmp_path / "ceph.conf"
    conf.write_text(ceph.conf.read_text().replace(f":{ceph.monitor_port}]", f":{free_port()}]"))
    line = only_line(cli("scan", "--ceph-conf", conf, "--timeout", "1"), 1)
    assert "no answer from the monitors at [v2:127.0.0.1:" in line
    assert "check that it is running" in line


@pytest.fixture
def no_login(monkeypatch):
    """`report` would use that of whoever runs the tests."""
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)


def test_the_page_needs_only_ceph(ceph, tmp_path, no_login):
    images.create(
        ceph, ceph.add_pool("<b>", quota_bytes=2 * GIB, application="cinder"), "i", 3 * GIB
    )
    done = cli("report", "--ceph-conf", ceph.conf, "--output", tmp_path / "page.html")
    assert (done.returncode, done.stdout) == (0, f"Wrote {tmp_path}/page.html.\n")
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in ("<bdi>&lt;b&gt;</bdi>", ">1.50x<", "--os-cloud"))


def test_a_page_that_cannot_be_written_is_one_line(ceph, tmp_path, no_login):
    for path in (tmp_path, tmp_path / "absent" / "page.html", "/dev/full"):
        done = cli("report", "--ceph-conf", ceph.conf, "--output", path)
        assert f"cannot write {path}" in only_line(done, 2)
