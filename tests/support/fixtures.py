"""The servers that the stack tests and the fault tests share. Each test finds them empty."""

import pytest

from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import Cloud
from tools.sandbox.processes import Sandbox


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The logs go with the sandbox, so a failure keeps what they complained of."""
    report = yield
    if report.failed and (cloud := getattr(item, "funcargs", {}).get("cloud")):
        report.sections += [(d.log.name, d.complaints()[-1500:]) for d in cloud.daemons]
    return report


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def running_ceph(sandbox):
    return Ceph(sandbox, [Osd(16 * TIB, store="memstore")])


@pytest.fixture(scope="session")
def other_ceph(sandbox):
    ceph = Ceph(sandbox, [Osd(TIB, store="memstore")])
    ceph.add_pool("a")
    return ceph


@pytest.fixture(scope="session")
def running_cloud(sandbox, pytestconfig):
    # Services that start together can miss each other's first cast, and then wait for the next.
    quick = {"backend_stats_polling_interval": 8, "periodic_interval": 8}
    return Cloud(sandbox, pytestconfig.getoption("--deployed-broker"), quick)


@pytest.fixture
def ceph(running_ceph):
    yield running_ceph
    running_ceph.remove_pools()


@pytest.fixture
def cloud(running_cloud, ceph):
    yield running_cloud
    running_cloud.reset()


@pytest.fixture
def site(running_site):
    """Each test module of `rebalance` makes its own `running_site`."""
    yield running_site
    try:
        running_site.assert_no_data_is_lost()
    finally:
        running_site.clear()
