"""Our image, built as the manual says, beside a cloud whose cinder-volume runs on this host."""

import os
import shutil

import pytest
import yaml

from tests.support.container_site import IMAGE, Site
from tests.support.manual import block_after
from tools.sandbox.cloud import BIN
from tools.sandbox.containers import BASE
from tools.sandbox.processes import Sandbox, run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (site := getattr(item, "funcargs", {}).get("site")):
        names = site.podman("ps", "--all", "--format={{.Names}}").split()
        report.sections += [(name, site.podman.log_of(name)[-2500:]) for name in names]
    return report


@pytest.fixture(scope="session")
def site():
    with Sandbox() as sandbox:
        site, clone = Site(sandbox), sandbox.directory("clone")
        listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard")
        for name in filter(os.path.exists, listed.splitlines()):
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(name, clone / name)
        build = block_after("docs/containers.md", "## Build the image").split("podman push")[0]
        path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        names = {"CINDER_IMAGE": BASE, "IMAGE": IMAGE}
        run("sh", "-ec", f"cd {clone}\n{build}", env=site.podman.env | path | names)
        yield site


@pytest.fixture(scope="session")
def secrets(site):
    """The two files that an operator gives."""
    reader = site.ceph.add_user("capacity-reporter", "profile rbd-read-only")
    login = site.cloud.api.login
    auth = {"token": login["OS_TOKEN"], "endpoint": login["OS_ENDPOINT"]}
    cloud = {"auth_type": login["OS_AUTH_TYPE"], "auth": auth}
    return {
        "keyring": site.keyring_of(reader),
        "clouds.yaml": yaml.safe_dump({"clouds": {"capacity-reporter": cloud}}),
    }
