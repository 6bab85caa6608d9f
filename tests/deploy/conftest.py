"""One site, which each fixture takes a step further through the manual."""

import pytest

from tests.support.debian_site import CONF, Site
from tests.support.manual import INSTALL, block_after
from tools.sandbox.processes import LOOPBACK, Sandbox


@pytest.fixture(scope="session")
def site():
    with Sandbox() as sandbox:
        site = Site(sandbox)
        assert site.listening_addresses() == {LOOPBACK}
        yield site


@pytest.fixture(scope="session")
def installed(site):
    site.type(block_after(INSTALL, "**Beside distribution packages.**"))


@pytest.fixture(scope="session")
def started(site, installed):
    site.type(block_after(INSTALL, "## Start the service"))


@pytest.fixture(scope="session")
def with_own_key(site, started):
    site.type(block_after(INSTALL, "a read-only key on each cluster"))
    site.add_options(block_after(INSTALL, "Name the key in `cinder.conf`"))
    site.type("sudo systemctl reload capacity-reporter")


@pytest.fixture(scope="session")
def observing(site, with_own_key):
    site.type(block_after(INSTALL, "## Enable the plugin"))
    site.add_options(block_after(INSTALL, "Set this on every scheduler"))
    site.type("sudo systemctl restart cinder-scheduler")
    site.wait_for("location_info")


@pytest.fixture(scope="session")
def enabled(site, observing):
    site.type(f"sudo sed -i /^observe_only/d {CONF}; sudo systemctl restart cinder-scheduler")
    site.wait_for("virtual_usage_ratio")
