import re

import pytest

from tests.support.fixtures import *  # noqa: F403
from tools.sandbox import images
from tools.sandbox.ceph import GIB, TIB, Ceph, Osd
from tools.sandbox.cloud import rbd_backend


@pytest.fixture(scope="session")
def running_ceph(sandbox):
    """osd.1 stands apart, so that one pool can hang while the others go on."""
    ceph = Ceph(
        sandbox, [Osd(16 * TIB, store="memstore"), Osd(TIB, root="apart", store="memstore")]
    )
    ceph.add_rule("apart", root="apart")
    return ceph


@pytest.fixture
def backend(ceph):
    """One backend, whose pool has provisioned 100 GiB."""
    images.create(ceph, ceph.add_pool("p", quota_bytes=TIB), "outside", 100 * GIB)
    return {"p": rbd_backend(ceph, "p")}


@pytest.fixture(autouse=True)
def no_secret_and_no_traceback_in_a_reporter_s_log(sandbox, running_ceph, running_cloud):
    yield
    keyrings = "".join(path.read_text() for path in running_ceph.path.glob("*.keyring"))
    forbidden = [
        running_cloud.rabbitmq.password,
        "Traceback",
        *re.findall(r"key = (\S+)", keyrings),
    ]
    for log in sandbox.path.glob("capacity-reporter-*.log"):
        text = log.read_text()
        log.rename(log.with_suffix(".checked"))
        assert [word for word in forbidden if word in text] == [], text
