"""Reading a real cluster as `rbd` would find it, once for each call."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from capacity_reporter import api
from capacity_reporter.settings import Login, Settings
from capacity_reporter.watch.watcher import Watcher
from tests.support.commands import by_name, cli, scan
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import BIN, rbd_backend, write_conf


@pytest.fixture(autouse=True)
def _one_image(ceph, monkeypatch):
    images.create(ceph, ceph.add_pool("p"), "first", GIB)
    for name in ("OS_CLOUD", "OS_AUTH_URL", "OS_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)


def test_reading_twice_gives_new_numbers(ceph):
    watcher = Watcher(Settings(), logins=[Login(str(ceph.conf))])
    watcher.walk_once()
    before = api.read(ceph_conf=ceph.conf)
    images.create(ceph, "p", "second", GIB)
    ceph.rbd("resize", "p/first", "--size=3G")
    watcher.walk_once()
    assert sorted(image.size_bytes for image in watcher.census(True).images) == [GIB, 3 * GIB]
    assert [pool.provisioned_bytes for pool in api.pools(api.read(ceph_conf=ceph.conf))] == [
        4 * GIB
    ]
    assert [pool.provisioned_bytes for pool in api.pools(before)] == [GIB]


def test_the_manual_s_example_reads_a_cloud_and_saves_it(ceph, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", Path("docs/api.md").read_text(), re.S)
    [example] = (block for block in blocks if "api.read(" in block)
    sections = {"DEFAULT": {"enabled_backends": "p"}, "p": rbd_backend(ceph, "p")}
    conf = write_conf(tmp_path / "cinder.conf", sections)
    monkeypatch.chdir(tmp_path)
    exec(example.replace("/etc/cinder/cinder.conf", str(conf)), {"api": api})
    assert [image.name for image in api.images(api.load("today.json.gz"))] == ["first"]


def test_a_capture_into_a_directory_is_named_by_the_time_and_holds_no_key(ceph, tmp_path):
    done = cli("capture", "--ceph-conf", ceph.conf, "--output", tmp_path)
    [path] = tmp_path.iterdir()
    assert re.fullmatch(r"capture-20\d{6}T\d{6}Z\.json\.gz", path.name)
    assert (done.returncode, path.stat().st_mode & 0o777) == (0, 0o600)
    key = ceph.command("auth get-key", entity="client.admin")["key"]
    assert key not in subprocess.check_output(["zcat", path], text=True)
    assert by_name(cli("scan", "--from", path, "-f", "json"), "pools")["p"]["image_count"] == 1
    assert cli("report", "--from", path, "--output", tmp_path / "page").returncode == 0


def test_a_capture_can_be_piped_from_one_command_to_the_next(ceph, tmp_path):
    program = BIN / "capacity-reporter"
    line = f"{program} capture --ceph-conf {ceph.conf} -o - | {program} scan --from - -f json"
    done = subprocess.run(line, shell=True, capture_output=True, text=True, cwd=tmp_path)
    assert (by_name(done, "pools")["p"]["image_count"], [*tmp_path.iterdir()]) == (1, [])


def test_a_capture_with_cinder_s_own_key_has_every_placement_group(ceph, tmp_path):
    path, user = tmp_path / "capture", ceph.add_user("mapper")
    ceph.wait_until_clean()
    done = cli("capture", "--ceph-conf", ceph.conf, "--id", user, "--output", path)
    assert (done.returncode, done.stderr) == (0, "")
    ours = {
        f"{pool_id}.{number:x}": list(up)
        for pool_id, pool in api.load(path).mappings[ceph.fsid].pools.items()
        for number, up in enumerate(pool.up)
    }
    groups = ceph.command("pg dump", dumpcontents=["pgs_brief"])["pg_stats"]
    assert ours == {group["pgid"]: group["up"] for group in groups}


@pytest.mark.parametrize(
    ("arguments", "conf", "keyring"),
    [
        ("--id cinder", "ceph.conf", "ceph"),
        ("-n client.cinder --conf {}/ceph.conf", None, "ceph"),
        ("--id=cinder", "site1.conf", "site1"),
        ("--id cinder --keyring {}/other.client.cinder.keyring", "ceph.conf", "other"),
    ],
)
def test_ceph_is_found_as_rbd_finds_it(ceph, tmp_path, monkeypatch, arguments, conf, keyring):
    ceph.add_user("cinder")
    text = re.sub(
        "keyring = .*", f"keyring = {tmp_path}/$cluster.$name.keyring", ceph.conf.read_text()
    )
    (tmp_path / (conf or "ceph.conf")).write_text(text)
    shutil.copy(ceph.path / "client.cinder.keyring", tmp_path / f"{keyring}.client.cinder.keyring")
    with monkeypatch.context() as patch:
        patch.setenv("CEPH_ARGS", arguments.format(tmp_path))
        theirs = ["--conf", tmp_path / conf] if conf else []
        assert subprocess.check_output(["rbd", *theirs, "ls", "p"]) == b"first\n"
        ours = ["--ceph-conf", tmp_path / conf] if conf else []
        assert by_name(cli("scan", *ours, "-f", "json"), "pools")["p"]["image_count"] == 1


def test_a_conf_of_another_name_still_finds_the_keyring_of_the_cluster_ceph(ceph, tmp_path):
    text = re.sub("keyring = .*", f"keyring = {tmp_path}/$cluster.keyring", ceph.conf.read_text())
    (tmp_path / "site1.conf").write_text(text)
    shutil.copy(ceph.path / "client.admin.keyring", tmp_path / "ceph.keyring")
    assert cli("scan", "--ceph-conf", tmp_path / "site1.conf").returncode == 0


def test_a_namespace_that_is_not_utf_8_is_named_and_the_rest_is_counted(ceph):
    for name in (b"a", b"caf\xe9", b"z", b"\xff"):
        subprocess.check_call(["rbd", "-c", ceph.conf, "namespace", "create", b"p/" + name])
    ceph.rbd("create", "p/z/inner", "--size=2G")
    subprocess.check_call(["rbd", "-c", ceph.conf, "image-meta", "set", "p/first", b"\xe9", "v"])
    pool = scan(ceph, status=1)["p"]
    assert pool["provisioned_bytes"] == 3 * GIB
    assert [re.search(r"namespace (\S+)", line)[1] for line in pool["problems"]] == [
        "\\xff",
        "caf\\xe9",
    ]
    listed = cli("scan", "--ceph-conf", ceph.conf, "--images", "--written", "-f", "json").stdout
    assert [image["written_bytes"] for image in json.loads(listed)["images"]] == [0, 0]
