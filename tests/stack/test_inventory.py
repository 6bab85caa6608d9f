"""The inventory against real Ceph, while the images change under it."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import rados
import rbd

from capacity_reporter.exception import CephError
from capacity_reporter.settings import Login, Settings
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.pools import pool_rows_of
from capacity_reporter.watch.inventory import Inventory
from capacity_reporter.watch.listing import WHOLE_LISTING_IMAGES, listing_seconds
from capacity_reporter.watch.watcher import Watcher
from capacity_reporter_rbd.map_reader import MapReader
from capacity_reporter_rbd.session import RbdSession
from tests.support.commands import comes_to
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.processes import wait_until

RBD = rbd.RBD()


@pytest.fixture
def ioctx(ceph):
    with ceph.client.open_ioctx(ceph.add_pool("p")) as ioctx:
        yield ioctx


@pytest.fixture
def reader(ceph, ioctx):
    with RbdSession(Login(str(ceph.conf)), 10).open_pool(ioctx.get_pool_id()) as reader:
        yield reader


def refreshed(inventory, reader, sweep_reads=0):
    list(inventory.check(reader))
    list(inventory.sweep(reader, sweep_reads))
    inventory.publish()
    return inventory.count


def opened_one_by_one(ioctx, prefix=""):
    """Each image's name, size, and whether it is in the trash."""
    found = []
    for in_trash, entries in ((False, RBD.list2(ioctx)), (True, RBD.trash_list(ioctx))):
        for entry in [entry for entry in entries if entry["name"].startswith(prefix)]:
            with rbd.Image(ioctx, image_id=entry["id"], read_only=True) as image:
                found.append((entry["name"], image.size(), in_trash))
    return sorted(found)


def change_at_random(ioctx, seed, steps):
    draw, names = random.Random(seed), (f"image-{seed}-{number}" for number in itertools.count())
    for _ in range(steps):
        listed, trash = (
            sorted(name for name in RBD.list(ioctx) if name.startswith("image-")),
            sorted(RBD.trash_list(ioctx), key=lambda e: e["name"]),
        )
        action = draw.choice(
            ["create", "create", "clone", "resize", "rename", "bin", "restore", "rm"]
        )
        name = draw.choice(listed) if listed else None
        if action == "create" or name is None:
            RBD.create(ioctx, next(names), draw.randint(1, 9) * GIB, old_format=False)
        elif action == "clone":
            with rbd.Image(ioctx, name) as parent:
                parent.create_snap("base")
                RBD.clone(ioctx, name, "base", ioctx, next(names))
                parent.remove_snap("base")
        elif action == "resize":
            with rbd.Image(ioctx, name) as image:
                image.resize(draw.randint(1, 9) * GIB)
        elif action == "rename":
            RBD.rename(ioctx, name, next(names))
        elif action == "bin":
            RBD.trash_move(ioctx, name)
        elif action == "restore" and (own := [e for e in trash if e["source"] == "USER"]):
            RBD.trash_restore(ioctx, draw.choice(own)["id"], next(names))
        elif action == "rm":
            with rbd.Image(ioctx, name) as image:
                is_parent = bool(list(image.list_snaps()))
            if not is_parent:
                RBD.remove(ioctx, name)


@pytest.mark.parametrize("seed", [1, 2])
def test_after_random_changes_one_sweep_equals_opening_every_image(ceph, ioctx, reader, seed):
    ceph.client.conf_set("rbd_default_clone_format", "2")
    inventory = Inventory(ioctx.get_pool_id())
    with ThreadPoolExecutor(1) as other_client:
        changing = other_client.submit(change_at_random, ioctx, seed, 150)
        while not changing.done():
            count = refreshed(inventory, reader, sweep_reads=3)
            assert not (count and count.problems)
            time.sleep(0.01)
        changing.result()
    count, truth = refreshed(inventory, reader, len(inventory)), opened_one_by_one(ioctx)
    held = [(i.name, i.size_bytes, i.place.value != "listed") for i in inventory.records("fsid")]
    assert sorted(held) == truth
    assert count.provisioned_bytes == sum(size for _, size, in_trash in truth if not in_trash)
    assert count.trash_bytes == sum(size for _, size, in_trash in truth if in_trash) > 0


@pytest.mark.parametrize(
    ("interference", "provisioned", "trash"), [("remove", 1, 0), ("trash_move", 1, 10)]
)
def test_an_image_that_goes_between_its_listing_and_its_read(
    ceph, ioctx, reader, monkeypatch, interference, provisioned, trash
):
    images.create(ceph, "p", "stays", GIB)
    images.create(ceph, "p", "goes", 10 * GIB)
    read_headers = reader.headers

    def interfere_then_read(namespace, image_ids, *window):
        if image_ids and "goes" in RBD.list(ioctx):
            getattr(RBD, interference)(ioctx, "goes")
        return read_headers(namespace, image_ids, *window)

    monkeypatch.setattr(reader, "headers", interfere_then_read)
    inventory = Inventory(ioctx.get_pool_id())
    count = refreshed(inventory, reader) or refreshed(inventory, reader)
    assert (count.provisioned_bytes, count.trash_bytes) == (provisioned * GIB, trash * GIB)
    assert (sum(count.committed_bytes.values()), count.problems) == (
        (provisioned + trash) * GIB,
        (),
    )


def test_only_what_may_have_changed_is_read(ceph, ioctx, reader):
    images.populate(ceph, "p", 500)
    inventory = Inventory(ioctx.get_pool_id())
    refreshed(inventory, reader)

    def operations_to_refresh():
        before = ceph.osd_counters()["op"]
        refreshed(inventory, reader)
        return ceph.osd_counters()["op"] - before

    assert operations_to_refresh() <= 3
    images.create(ceph, "p", "new", GIB)
    assert 1 < operations_to_refresh() < 15
    assert inventory.count.image_count == 501


def test_a_young_image_is_read_again_long_before_the_sweep_comes(ceph, ioctx):
    watcher = Watcher(Settings(sweep_interval=3600), logins=[Login(str(ceph.conf))])

    def provisioned_gib():
        watcher.poll()
        counts = [count for r in watcher.reports().values() for count in r.counts.values()]
        return [count.provisioned_bytes / GIB for count in counts]

    comes_to([0], provisioned_gib)
    images.create(ceph, "p", "cloned", GIB)
    comes_to([1], provisioned_gib)
    ceph.rbd("resize", "p/cloned", "--size", "50G")
    comes_to([50], provisioned_gib)
    watcher.stop(5)


@pytest.mark.slow
def test_a_large_pool_that_many_clients_change_is_exact_within_the_stated_bound(ceph, ioctx):
    # The bulk is never opened: that would take minutes.
    bulk_bytes = images.populate(ceph, "p", WHOLE_LISTING_IMAGES + 1000, headers_only=True)
    ceph.client.conf_set("rbd_default_clone_format", "2")
    watcher = Watcher(
        Settings(sweep_interval=5, sweep_max_reads_per_second=5000), logins=[Login(str(ceph.conf))]
    )

    def counted():
        watcher.poll()
        return [
            (count.provisioned_bytes - bulk_bytes, count.trash_bytes, count.problems)
            for report in watcher.reports().values()
            for count in report.counts.values()
        ]

    def change():
        for seed in range(6):
            change_at_random(ioctx, seed, 5)
            with (
                rados.Rados(
                    conffile=str(ceph.conf), conf={"rbd_default_clone_format": "2"}
                ) as short_lived,
                short_lived.open_ioctx("p") as own,
            ):
                change_at_random(own, 100 + seed, 5)

    comes_to([(0, 0, ())], counted)
    with ThreadPoolExecutor(1) as clients:
        changing = clients.submit(change)
        comes_to(True, lambda: counted() and changing.done(), 120)
        changing.result()
    truth = opened_one_by_one(ioctx, prefix="image-")
    totals = [
        sum(size for _, size, in_trash in truth if in_trash == wanted) for wanted in (False, True)
    ]
    comes_to([(*totals, ())], counted, listing_seconds(WHOLE_LISTING_IMAGES + 1000))
    held = (
        image
        for image in watcher.census(with_images=True).images
        if image.name.startswith("image-")
    )
    assert sorted(image.size_bytes for image in held) == sorted(size for _, size, _ in truth)
    watcher.stop(5)


def test_the_hints_are_next_to_the_id_of_an_image_that_a_new_client_makes(ceph, ioctx, reader):
    ceph.rbd("create", "p/new", "--size", "1G")
    [entry] = RBD.list2(ioctx)
    hint = reader.new_id_hints()[0]
    assert 0 < int(hint, 16) - int(entry["id"][: len(hint)], 16) < 20


def test_the_monitors_get_few_commands_however_many_snapshots_are_made(ceph, ioctx, monkeypatch):
    images.create(ceph, "p", "image", GIB)
    session, sent = RbdSession(Login(str(ceph.conf)), 10), []
    session.read_layout()
    send = MapReader._output
    monkeypatch.setattr(MapReader, "_output", lambda *a, **k: sent.append(a[1]) or send(*a, **k))
    for number in range(5):
        ceph.rbd("snap", "create", f"p/image@{number}")
        session.read_layout()
    # Each read dumps the pools' sums, and every fifth the placement groups too.
    assert Counter(sent) == {"osd stat": 5, "osd dump": 5, "df": 5, "osd df": 5, "pg dump": 5 + 1}
    ceph.add_pool("new")
    for _ in range(3):
        session.read_layout()
    assert Counter(sent)["pg dump"] == 8 + 3


def test_a_pg_dump_that_keeps_failing_is_a_named_problem(ceph, ioctx, monkeypatch, caplog):
    ceph.set_quota("p", GIB)
    ceph.wait_until_clean()
    watcher = Watcher(Settings(map_interval=1), logins=[Login(str(ceph.conf))])
    send = MapReader._output

    def pool():
        watcher.poll()
        rows = (row for report in watcher.reports().values() for row in pool_rows_of(report))
        row = next(rows, None)
        return row and (row.placement, len(row.problems), row.quota_used_bytes is None)

    def refused(self, prefix, *arguments, **options):
        if prefix == "pg dump":
            raise CephError("no answer")
        return send(self, prefix, *arguments, **options)

    comes_to(("measured", 0, False), pool)
    with monkeypatch.context() as patch:
        patch.setattr(MapReader, "_output", refused)
        ceph.add_rule("new")
        comes_to(("expected", 2, True), pool)
        assert "`pg dump` keeps failing, so the placement is expected: no answer" in caplog.text
        with pytest.raises(CephError):
            RbdSession(Login(str(ceph.conf)), 10).read_layout(fresh=True)
    comes_to(("measured", 0, False), pool)
    watcher.stop(5)


def test_lost_pool_statistics_are_named_also_where_no_pool_has_a_quota(ceph, ioctx, monkeypatch):
    session, send = RbdSession(Login(str(ceph.conf)), 10), MapReader._output

    def refused(self, prefix, *arguments, **options):
        if options.get("dumpcontents") == ["pools"]:
            raise CephError("no answer")
        return send(self, prefix, *arguments, **options)

    monkeypatch.setattr(MapReader, "_output", refused)
    assert [session.read_layout().problems for _ in range(2)] == [
        (),
        ("`pg dump pools` keeps failing, so snapshots are counted roughly: no answer",),
    ]


def test_a_fresh_layout_has_the_use_of_each_osd_and_quota_as_ceph_counts_it(ceph, ioctx):
    ceph.set_quota("p", 100 * 2**20)
    session = RbdSession(Login(str(ceph.conf), ceph.add_user("fresh")), 10)
    assert not (before := session.read_layout()).is_nearly_full(before.pools_by_name["p"])
    ioctx.write("sparse", b"x", 90 * 2**20)

    def counted():
        return ceph.quota_used_bytes("p")

    wait_until(lambda: counted() > 90 * 2**20, "the statistics")
    layout = session.read_layout(fresh=True)
    pool, [osd] = layout.pools_by_name["p"], ceph.command("osd df")["nodes"]
    assert (pool.quota_used_bytes, layout.is_nearly_full(pool)) == (counted(), True)
    assert Fill(layout).fullest_osd_use(pool) == pytest.approx(osd["utilization"] / 100, abs=1e-5)
