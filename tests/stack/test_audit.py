"""`audit`, `scan --by project` and the page, with a login to a real Cinder."""

import contextlib
import csv
import io
import json
import os
import re
import subprocess
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import rbd

from tests.support.commands import cli, only_line, scan
from tools.sandbox import images
from tools.sandbox.api import HEADERS, CinderApi, backend_of
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import rbd_backend
from tools.sandbox.processes import SandboxError

MIB = 2**20
TEMPLATE = "disk-%s"
ABSENT = re.compile("the (compute|image) service")


def name_of(volume):
    return TEMPLATE % volume["id"]


def add_healthy_things(cloud, ceph):
    api = cloud.api
    parent = api.create(1)
    api.create(2, source_volid=parent["id"])
    api.delete(parent["id"])
    assert name_of(parent) + ".deleted" in images.listed_sizes(ceph, backend_of(parent))
    for name in ("%s", "%s_disk", "volume-%s.backup.base", f"{TEMPLATE}.backup.{uuid.uuid4()}"):
        images.create(ceph, "a", name % uuid.uuid4(), GIB)
    images.create(ceph, "other-cloud", TEMPLATE % uuid.uuid4(), GIB)
    images.create(ceph, "a", binned := TEMPLATE % uuid.uuid4(), GIB)
    ceph.rbd("trash", "mv", f"a/{binned}")
    # What a migration through a host leaves behind. A real one needs root, for os-brick.
    moved, name_id = api.create(1), uuid.uuid4()
    with ceph.client.open_ioctx(backend_of(moved)) as ioctx:
        rbd.RBD().rename(ioctx, name_of(moved), TEMPLATE % name_id)
    cloud._database.execute(
        f"UPDATE cinder.volumes SET _name_id = '{name_id}' WHERE id = '{moved['id']}'"
    )
    images.create(ceph, "a", "odd", GIB + MIB)
    adopted = {"host": f"{cloud.host}@a#a", "ref": {"source-name": "odd"}}
    managed = api.call("POST", "/os-volume-manage", {"volume": adopted})["volume"]
    assert api.settled(managed["id"])["size"] == 2
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(HEADERS, "X-Auth-Token", "admin:web")
        theirs = api.create(7)
    images.write(ceph, backend_of(theirs), name_of(theirs), 8 * MIB)


def plant_faults(cloud, ceph):
    """Each kind of finding, as its pool, name and size."""
    orphans = [("a", TEMPLATE % uuid.uuid4(), 48 * GIB), ("b", TEMPLATE % uuid.uuid4(), 2 * GIB)]
    for orphan in orphans:
        images.create(ceph, *orphan)
    images.write(ceph, *orphans[1][:2], 4 * MIB)
    lost, resized = cloud.api.create(3), cloud.api.create(4)
    with ceph.client.open_ioctx(backend_of(lost)) as ioctx:
        rbd.RBD().remove(ioctx, name_of(lost))
    ceph.rbd("resize", f"{backend_of(resized)}/{name_of(resized)}", "--size", "5G")
    return {
        "orphans": orphans,
        "missing": [(backend_of(lost), name_of(lost), 3 * GIB)],
        "mismatched": [(backend_of(resized), name_of(resized), 5 * GIB)],
    }


@pytest.fixture(scope="module")
def planted(running_cloud, running_ceph):
    cloud, ceph = running_cloud, running_ceph
    for pool in ("a", "b", "other-cloud"):
        ceph.add_pool(pool, quota_bytes=100 * GIB)
    backends = {pool: rbd_backend(ceph, pool, volume_backend_name=pool) for pool in "ab"}
    cloud.configure(backends, {"volume_name_template": TEMPLATE})
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends()
    add_healthy_things(cloud, ceph)
    with pytest.MonkeyPatch.context() as patch:
        # Never with a login of whoever runs the tests.
        for variable in [name for name in os.environ if name.startswith("OS_")]:
            patch.delenv(variable)
        for variable, value in cloud.api.login.items():
            patch.setenv(variable, value)
        yield plant_faults(cloud, ceph)
    cloud.reset()
    ceph.remove_pools()


@pytest.fixture
def run(planted, running_cloud):
    def run(*arguments):
        done = cli(*arguments, "--config-file", running_cloud.conf)
        # This cloud has neither Nova nor Glance.
        others = [line for line in done.stderr.splitlines() if not ABSENT.search(line)]
        assert (done.returncode, others) == (0, [])
        return done.stdout

    return run


def found(document):
    return {
        kind: [(row["pool"], row["name"], row["size_bytes"]) for row in document[kind]]
        for kind in ("orphans", "missing", "mismatched")
    }


def test_the_projects_add_up_to_the_pools(run, running_ceph):
    groups = json.loads(run("scan", "--by", "project", "--written", "-f", "json"))["groups"]
    pools = scan(running_ceph).values()
    for key in ("image_count", "provisioned_bytes", "trash_bytes"):
        assert sum(group[key] for group in groups) == sum(pool[key] for pool in pools)
    assert {g["project_id"]: (g["provisioned_bytes"], g["written_bytes"]) for g in groups} == {
        None: ((48 + 2 + 4 + 1) * GIB, 4 * MIB),
        "admin": ((1 + 2 + 1 + 1 + 5) * GIB + MIB, 0),
        "web": (7 * GIB, 8 * MIB),
    }
    assert "(no project)           7     55.0 GiB  1.0 GiB" in run("scan", "--by", "project")
    [held] = json.loads(run("scan", "--project", "web", "-f", "json"))["images"]
    assert (held["kind"], held["status"], held["written_bytes"]) == ("volume", "available", 8 * MIB)


def test_a_leak_is_found_and_freed_and_nothing_of_an_absent_service_is_judged(
    run, planted, running_cloud, running_ceph
):
    api, ceph = running_cloud.api, running_ceph
    source = api.create(1)
    images.write(ceph, backend_of(source), name_of(source), 8 * MIB)
    clone = api.create(1, source_volid=source["id"])
    for volume in (source, clone):
        api.delete(volume["id"])
    done = cli("reclaim", "--config-file", running_cloud.conf, "-f", "json")
    assert (done.returncode, set(ABSENT.findall(done.stderr))) == (0, {"compute", "image"})
    leak, *others = json.loads(done.stdout)["findings"]
    assert (leak["name"], leak["confidence"]) == (f"{name_of(source)}.deleted", "unused")
    assert Counter((each["kind"], each["confidence"]) for each in others) == {
        ("unknown_volume", "ask"): 3,
        ("unknown_backup", "ask"): 1,
        ("other_image", "ask"): 1,
        ("expired_trash", "ask"): 1,
    }
    subprocess.run(" && ".join(leak["commands"]), shell=True, check=True)
    trash = json.loads(ceph.rbd("trash", "ls", "--format=json", leak["pool"]))
    [id_] = (each["id"] for each in trash if each["name"] == leak["name"])
    later = json.loads(run("reclaim", "-f", "json"))
    assert leak["name"] not in [each["name"] for each in later["findings"]]
    assert leak["name"] in [each["name"] for each in later["waiting"]]
    ceph.rbd("trash", "rm", "--force", f"{leak['pool']}/{id_}")


def test_the_table_and_the_csv_give_each_finding_with_its_age(run, planted):
    rows = list(csv.DictReader(io.StringIO(run("audit", "-f", "csv"))))
    assert [row["kind"] for row in rows] == ["missing", "mismatched", "orphan", "orphan"]
    assert all(0 < int(row["age_seconds"]) < 300 for row in rows)
    table = run("audit")
    assert all(name in table for kind in planted.values() for _, name, _ in kind)
    assert "Volumes checked: 6. Missing: 1. Mismatched: 1. Orphans: 2, with 50.0 GiB" in table
    assert [row["written_bytes"] for row in rows] == ["", "0", "0", str(4 * MIB)]


def test_with_a_login_the_page_has_the_projects_the_audit_and_a_rebalance(run, planted, tmp_path):
    run("report", "--output", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(f"<bdi>{name}</bdi>" in page for kind in planted.values() for _, name, _ in kind)
    assert "<bdi>web</bdi>" in page
    moves = json.loads(run("rebalance", "-f", "json"))["moves"]
    assert f"It would move {len(moves)} volume" in page


def test_without_cinder_s_template_it_says_so_and_accuses_nothing(planted, running_ceph):
    done = cli("audit", "--ceph-conf", running_ceph.conf)
    assert "named like disk-%s, not volume-%s; give a --config-file" in only_line(done, 2)
    assert done.stdout == ""


def test_a_pool_that_cannot_be_read_is_named_and_none_of_its_volumes_is_missing(
    planted, running_cloud, running_ceph, tmp_path
):
    narrow = running_ceph.add_user("only-a", osd="profile rbd pool=a")
    conf = tmp_path / "cinder.conf"
    conf.write_text(running_cloud.conf.read_text().replace("user = admin", f"user = {narrow}"))
    done = cli("audit", "--config-file", conf, "-f", "json")
    assert done.returncode == 1
    assert "b could not be counted, so the volumes there were not checked" in done.stderr
    in_a = {kind: [row for row in rows if row[0] == "a"] for kind, rows in planted.items()}
    assert found(json.loads(done.stdout)) == in_a


@pytest.mark.slow
def test_only_the_planted_faults_are_found_while_volumes_come_move_and_go(
    run, planted, running_cloud
):
    api, stop = running_cloud.api, threading.Event()

    def churn():
        while not stop.is_set():
            volume = api.create(1)
            api.delete(api.create(2, source_volid=volume["id"])["id"])
            api.act(volume["id"], "os-extend", new_size=2)
            other = "b" if backend_of(volume) == "a" else "a"
            host = f"{running_cloud.host}@{other}#{other}"
            assert backend_of(api.act(volume["id"], "os-migrate_volume", host=host)) == other
            api.delete(volume["id"])
            lives.append(volume)

    audits, lives = [], []
    with ThreadPoolExecutor() as threads:
        churners = [threads.submit(churn) for _ in range(3)]
        try:
            while len(lives) < 3 and not any(churner.done() for churner in churners):
                audits.append(json.loads(run("audit", "-f", "json")))
        finally:
            stop.set()
        for churner in churners:
            churner.result()
    assert [found(audit) for audit in audits] == [planted] * len(audits)
    assert any(audit["busy_volume_count"] for audit in audits)


def test_a_project_that_spends_all_of_its_quota_provisions_what_was_said(run, running_cloud):
    def ask(*words):
        return json.loads(run(*words, "-f", "json"))

    def spender():
        [row] = (
            each for each in ask("scan", "--by=project")["groups"] if each["name"] == "thrifty"
        )
        return row

    admin = running_cloud.api
    user = CinderApi(admin.url, HEADERS | {"X-Auth-Token": "admin:thrifty"})
    admin.call("PUT", "/os-quota-sets/thrifty", {"quota_set": {"gigabytes": 12}})
    first = user.create(2)
    user.call("POST", "/snapshots", {"snapshot": {"volume_id": first["id"]}})
    said = spender()
    assert (said["quota_bytes"], said["unspent_quota_bytes"]) == (12 * GIB, 8 * GIB)
    [before] = ask("forecast", "--fill=50%")["disks"]
    for size in (5, 5, 2, 2, 1, 1):
        with contextlib.suppress(SandboxError):
            user.create(size)
    assert spender()["provisioned_bytes"] == said["provisioned_bytes"] + said["unspent_quota_bytes"]
    [after] = ask("forecast", "--fill=50%")["disks"]
    unspent = (each["promised_by_quotas"]["unspent_bytes"] for each in (before, after))
    assert next(unspent) - next(unspent) == 8 * GIB
