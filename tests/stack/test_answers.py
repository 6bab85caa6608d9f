"""With a part of the cloud missing or odd, an answer is right, refused, or called incomplete."""

import gzip
import json
import os

import pytest

from capacity_reporter import api
from tests.support.commands import cli, only_line
from tests.support.volume_site import Site, between
from tools.sandbox.api import HEADERS
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import rbd_backend

NO_CATALOG = "the login has no catalog"


@pytest.fixture(scope="module")
def site(running_cloud, running_ceph):
    """Its images are named by bare ids, as under openstack-helm."""
    backends = {"a": rbd_backend(running_ceph, running_ceph.add_pool("a"))}
    site = Site(running_cloud, running_ceph, backends, {"volume_name_template": "%s"})
    site.fill("a", 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(HEADERS, "X-Auth-Token", "admin:web")
        site.fill("a", 40)
    yield site
    running_cloud.reset()
    running_ceph.remove_pools()


@pytest.fixture
def run(site, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)

    def run(*arguments, meddle=lambda _method, _path: None):
        conf = () if "--ceph-conf" in arguments else ("--config-file", site.cloud.conf)
        with between(site, meddle) as login:
            for name, value in login.items():
                monkeypatch.setenv(name, value)
            return cli(*arguments, *conf)

    return run


@pytest.mark.parametrize("command", ["audit", "rebalance", "scan --by volume-type"])
def test_an_api_that_sends_no_date_gives_a_complete_answer(run, command):
    done = run(*command.split(), "-f", "json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["complete"], answer["problems"]) == (0, True, [])


def test_without_nova_the_projects_are_incomplete_and_the_status_is_0(run):
    done = run("scan", "--by", "project", "-f", "json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["complete"]) == (0, False)
    assert answer["problems"][0].startswith(f"going on without the compute service: {NO_CATALOG}")
    assert answer["groups"][0]["provisioned_bytes"] == 40 * GIB
    assert run("scan", "--by", "project").stdout.startswith(f"INCOMPLETE: {answer['problems'][0]}")


@pytest.mark.parametrize("command", ["scan --by project", "scan --by kind", "rebalance"])
def test_without_cinder_s_template_no_answer_is_given(run, site, command):
    done = run(*command.split(), "--ceph-conf", site.ceph.conf)
    assert "named like %s, not volume-%s; give a --config-file" in only_line(done, 2)
    assert done.stdout == ""


def test_reclaim_says_that_it_could_not_look(run, site):
    blind = site.ceph.add_user("blind", osd="profile rbd pool=elsewhere")
    done = run("reclaim", "--ceph-conf", site.ceph.conf, "--id", blind)
    assert (done.returncode, done.stdout.startswith("INCOMPLETE: pool a: ")) == (1, True)
    assert done.stdout.endswith("so whether anything can be freed is unknown.\n")


@pytest.mark.parametrize("status", [401, 500])
@pytest.mark.parametrize("command", ["capture", "report"])
def test_while_cinder_fails_ceph_s_part_is_written(run, command, status, tmp_path):
    done = run(command, "-o", tmp_path / "out", "-f", "json", meddle=lambda *_: status)
    assert (done.returncode, len(json.loads(done.stdout)["problems"])) == (1, 1)
    if command == "capture":
        assert api.pools(api.load(tmp_path / "out"))[0].provisioned_bytes == 41 * GIB
    else:
        assert "41.0 GiB" in (tmp_path / "out").read_text()


def test_one_quota_that_fails_is_all_that_is_unknown(run, tmp_path):
    def meddle(_method, path):
        return 500 if "/os-quota-sets/web" in path else None

    done = run("capture", "-o", tmp_path / "capture", meddle=meddle)
    assert (done.returncode, "that of project web" in done.stderr) == (1, True)
    survey = api.load(tmp_path / "capture")
    assert list(survey.type_rules.quotas_left) == ["admin"]
    assert (api.audit(survey).complete, api.plan(survey).complete) == (True, True)


def test_a_part_that_fails_takes_no_other_with_it(run, tmp_path):
    done = run("capture", "-o", tmp_path / "c", meddle=lambda _, p: 500 if "/snap" in p else None)
    survey = api.load(tmp_path / "c")
    assert (done.returncode, survey.volume_snapshots) == (1, None)
    assert api.audit(survey).checked_volume_count == 2


def test_an_api_that_ignores_the_marker_gets_an_error(run):
    def meddle(_method, path):
        return "/v3/volumes/detail?all_tenants=1&limit=1" if "/volumes/detail" in path else None

    assert "gives the same page of volumes again" in only_line(run("audit", meddle=meddle), 1)


def test_a_type_s_secrets_are_not_captured(run, site, tmp_path):
    specs = {"vendor:api_key": "hunter2", "endpoint": "https://me:hunter2@array"}
    made = site.api.call("POST", "/types", {"volume_type": {"name": "odd", "extra_specs": specs}})
    run("capture", "-o", tmp_path / "capture")
    site.api.call("DELETE", f"/types/{made['volume_type']['id']}")
    text = gzip.decompress((tmp_path / "capture").read_bytes())
    assert (b"vendor:api_key" in text, b"hunter2" in text) == (True, False)


@pytest.mark.parametrize("command", ["show", "check"])
def test_the_commands_on_the_broker_say_whether_they_are_complete(run, command):
    """No plugin runs here. That leaves `show` without numbers, while `check` can still look."""
    answer = json.loads(run(command, "-f", "json").stdout)
    assert (answer["complete"], bool(answer["problems"])) == (command == "check", command == "show")
