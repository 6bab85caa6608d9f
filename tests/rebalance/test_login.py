"""`rebalance` through a real Keystone, and a Cinder whose listings have two items to a page."""

import json
import os
import subprocess

import pytest
import yaml

from capacity_reporter import api
from capacity_reporter.cloud import cinder
from tests.support.commands import only_line
from tests.support.volume_site import Site, environment, reasons
from tools.sandbox.ceph import GIB
from tools.sandbox.cloud import BIN, rbd_backend
from tools.sandbox.keystone import REGION, Keystone
from tools.sandbox.processes import LOOPBACK, free_port


@pytest.fixture(scope="module")
def site(running_cloud, running_ceph):
    ceph = running_ceph
    backends = {p: rbd_backend(ceph, ceph.add_pool(p, quota_bytes=100 * GIB)) for p in "ab"}
    yield Site(running_cloud, ceph, backends)
    running_cloud.reset()
    ceph.remove_pools()


@pytest.fixture(scope="module")
def keystone(sandbox, site):
    return Keystone(sandbox, site.cloud, {"osapi_max_limit": 2})


@pytest.fixture
def clouds(keystone):
    return {"OS_CLIENT_CONFIG_FILE": str(keystone.clouds_yaml()), "no_proxy": LOOPBACK}


def test_an_admin_in_clouds_yaml_rebalances_another_project_s_volumes_from_every_page(site, clouds):
    types = [site.api.add_type(f"type-{number}", "RBD") for number in range(3)]
    movable = [site.fill("a", 20, volume_type=name)[0] for name in types]
    snapshotted = site.fill("a", 20, 20, 20)
    for volume in snapshotted:
        site.api.snapshot(volume)
    plan = site.plan("--os-cloud=admin", "--apply", "--yes", login=clouds)
    assert reasons(plan) == dict.fromkeys(snapshotted, "has_snapshot")
    assert set(map(site.where, movable)) == {"b"}
    site.assert_no_data_is_lost()


def test_os_variables_log_in_too(site, keystone, clouds):
    assert site.plan(login=keystone.variables() | {"no_proxy": LOOPBACK})["version"] == 1
    assert site.plan(login=clouds | {"OS_CLOUD": "admin"})["version"] == 1


def test_a_password_that_clouds_yaml_lacks_comes_from_os_password(site, keystone, clouds, tmp_path):
    settings = yaml.safe_load(keystone.clouds_yaml().read_text())
    del settings["clouds"]["admin"]["auth"]["password"]
    (path := tmp_path / "clouds.yaml").write_text(yaml.safe_dump(settings))
    login = clouds | {"OS_CLIENT_CONFIG_FILE": str(path)}
    with_password = login | {"OS_PASSWORD": keystone.password}
    assert site.plan("--os-cloud=admin", login=with_password)["version"] == 1
    assert site.plan(login=with_password | {"OS_CLOUD": "admin"})["version"] == 1
    done = site.rebalance("--os-cloud=admin", login=login, status=2)
    assert "has no password; set OS_PASSWORD" in only_line(done, 2)


def test_a_listing_outlasts_the_delete_of_the_volume_that_ended_a_page(site, clouds, monkeypatch):
    site.fill("b", *[1] * 5)
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    for name, value in clouds.items():
        monkeypatch.setenv(name, value)
    client, deleted = cinder.log_in("admin"), []
    everything, get = client.volumes(), client._get

    def delete_the_marker_once(path, marker=None, **query):
        if marker == everything[3].id and not deleted:
            deleted.append(marker)
            site.api.delete(marker)
            del site.checksums[marker]
        return get(path, marker=marker, **query)

    monkeypatch.setattr(client, "_get", delete_the_marker_once)
    assert [volume.id for volume in client.volumes()] == [volume.id for volume in everything]
    assert deleted
    assert len(everything) == len(site.api.volumes()) + 1


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("member", 1, "use a user that has the admin role"),
        ("wrong-password", 1, "the OpenStack login was refused"),
        ("absent", 2, "absent was not found"),
    ],
)
def test_a_login_that_will_not_do_gets_one_line(site, keystone, clouds, name, status, words):
    done = site.rebalance("--os-cloud", name, login=clouds, status=status)
    assert words in only_line(done, status)
    assert keystone.password not in done.stderr
    assert not done.stdout


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("clouds:\n  x:\n    auth:\n      password: *hunter2\n", 2, "line 4 of /"),
        ("clouds: [hunter2]\n", 2, "clouds.yaml"),
        ("clouds:\n  x:\n    auth:\n      password: hunter2\n", 2, "auth_url"),
        (
            "clouds:\n  x:\n    auth: {username: u, password: hunter2, project_id: p, "
            f"user_domain_id: d, auth_url: 'http://{LOOPBACK}:{free_port()}/v3'}}\n",
            1,
            "a request to OpenStack failed",
        ),
    ],
)
def test_a_broken_clouds_yaml_gets_one_line_with_no_password(site, tmp_path, text, status, words):
    (path := tmp_path / "clouds.yaml").write_text(text)
    login = {"OS_CLIENT_CONFIG_FILE": str(path), "no_proxy": LOOPBACK}
    line = only_line(site.rebalance("--os-cloud=x", login=login, status=status), status)
    assert words in line
    assert "hunter2" not in line


@pytest.fixture
def run(site, clouds):
    def run(*arguments, status=0, **variables):
        command = [BIN / "capacity-reporter", *arguments, "--config-file", site.cloud.conf]
        login = environment(clouds | variables)
        done = subprocess.run(command, env=login, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    return run


def test_os_variables_are_laid_over_a_named_cloud(site, keystone, run):
    """Only the cloud's own region and interface lead to Cinder."""
    [service] = keystone.identity.api.call("GET", "/services?type=block-storage")["services"]
    keystone.identity.create("region", id="RegionTwo")
    ports = {"OS_REGION_NAME": free_port(), "OS_INTERFACE": free_port()}
    places = ("RegionTwo", "public"), (REGION, "admin")
    for port, (region, interface) in zip(ports.values(), places, strict=True):
        url = f"http://{LOOPBACK}:{port}/v3"
        where = {"region_id": region, "interface": interface}
        made = keystone.identity.create("endpoint", service_id=service["id"], url=url, **where)
        done = run(
            "audit", "--os-cloud=admin", status=1, OS_REGION_NAME=region, OS_INTERFACE=interface
        )
        keystone.identity.api.call("DELETE", f"/endpoints/{made}")
        assert str(port) in done.stderr
    refused = run("audit", "--os-cloud=admin", status=1, OS_USERNAME="member")
    assert "use a user that has the admin role" in refused.stderr


def test_a_service_that_is_not_in_the_catalog_holds_nothing(keystone, run):
    def answer():
        return json.loads(run("scan", "--by=project", "--os-cloud=admin", "-f", "json").stdout)

    assert (answer()["complete"], answer()["problems"]) == (True, [])
    nova = keystone.identity.add_service("compute", "nova", f"http://{LOOPBACK}:{free_port()}/v2.1")
    [problem] = answer()["problems"]
    keystone.identity.api.call("DELETE", f"/services/{nova}")
    assert problem.startswith("going on without the compute service: a request to OpenStack failed")


@pytest.mark.parametrize("is_down", [False, True], ids=["refused", "down"])
def test_without_keystone_a_capture_has_ceph_s_part(run, tmp_path, is_down):
    nowhere = {"OS_AUTH_URL": f"http://{LOOPBACK}:{free_port()}/v3"} if is_down else {}
    run("capture", "--os-cloud=wrong-password", "-o", tmp_path / "capture", status=1, **nowhere)
    assert [pool.name for pool in api.pools(api.load(tmp_path / "capture"))] == ["a", "b"]
