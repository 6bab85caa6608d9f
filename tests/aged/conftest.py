"""The clouds of these tests. A machine holds one at a time, so a test module uses only one.

- `openstack` is an empty cloud, and `user` a new project in it, whose things go after the test.
- `site` is that project with guests that write; after the test, no write may be missing.
- `aged` is the old cloud. It is shared, so leave it as you found it.
- `own_aged` is the old cloud too, for a module that changes it. The next to want one starts anew.
- `clouds.use` starts any other, for a module-scoped fixture of your own.

Modules run in an order that starts the fewest clouds.
"""

import contextlib
import itertools

import pytest

from tests.support.live_site import LiveSite
from tools.sandbox.aged.cloud import AgedCloud
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.openstack.stack import OpenStack
from tools.sandbox.processes import Sandbox

QUOTA_BYTES = 8 * GIB
_ORDER = ("openstack", "aged", "own_aged")
_projects = (f"project-{number}" for number in itertools.count(1))


class Clouds:
    """Keeps the last cloud up for the next module that wants it."""

    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._start = self._cloud = self.sandbox = None
        self._in_use = False

    @contextlib.contextmanager
    def use(self, start):
        """The cloud that `start(sandbox)` gives."""
        assert not self._in_use, "a test module can use only one cloud"
        if start is not self._start:
            self.stop()
            self.sandbox = self._stack.enter_context(Sandbox())
            self._cloud, self._start = start(self.sandbox), start
        self._in_use = True
        try:
            yield self._cloud
        finally:
            self._in_use = False

    def stop(self):
        self._start = self._cloud = self.sandbox = None
        self._stack.close()


_CLOUDS = Clouds()


def pytest_collection_modifyitems(items):
    ranks = {}
    for item in items:
        used = (rank for rank, name in enumerate(_ORDER, 1) if name in item.fixturenames)
        ranks[item.path] = max(ranks.get(item.path, 0), *used, 0)
    items.sort(key=lambda item: ranks[item.path])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The logs go with the sandbox, so a failure keeps what they complained of."""
    report = yield
    if report.failed and _CLOUDS.sandbox:
        report.sections += [(name, text[-2500:]) for name, text in _CLOUDS.sandbox.errors().items()]
    return report


@pytest.fixture(scope="session")
def clouds():
    yield _CLOUDS
    _CLOUDS.stop()


def _start_empty(sandbox):
    ceph = Ceph(sandbox, [Osd(64 * GIB)])
    pools = [ceph.add_pool(name, quota_bytes=QUOTA_BYTES) for name in "ab"]
    return OpenStack(sandbox, ceph, {pool: {"rbd_pool": pool} for pool in pools})


@pytest.fixture(scope="module")
def openstack(clouds):
    """With the backends `a` and `b`, on pools of those names that have quotas."""
    with clouds.use(_start_empty) as openstack:
        yield openstack


@pytest.fixture
def user(openstack):
    user = openstack.add_project(next(_projects))
    yield user
    openstack.empty_project(user)


@pytest.fixture
def site(openstack, user):
    site = LiveSite(openstack, user)
    # Its tests add up whole pools, where Cinder may have left an image of a deleted volume.
    site.clear()
    yield site
    try:
        site.assert_no_data_is_lost()
    finally:
        site.clear()


@pytest.fixture(scope="module")
def aged(clouds):
    with clouds.use(AgedCloud) as aged:
        yield aged


@pytest.fixture(scope="module")
def own_aged(clouds, aged):
    yield aged
    clouds.stop()
