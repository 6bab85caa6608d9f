"""Where we repeat Cinder's logic so as not to depend on it, the installed Cinder is the judge."""

import importlib.metadata
import json
import math
import sys
from unittest import mock

import pytest
from cinder import objects
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from capacity_reporter.placement import capabilities
from tests.support.cinder_confs import CASES
from tools.sandbox.processes import run

pytestmark = pytest.mark.every_release


def test_cinder_finds_the_backends_that_we_expect(tmp_path):
    for name, (text, _) in CASES.items():
        (tmp_path / name).write_bytes(text.encode())
    output = run(sys.executable, "-m", "tests.support.ask_cinder", *(tmp_path / n for n in CASES))
    found = [{k: tuple(v) for k, v in json.loads(line).items()} for line in output.splitlines()]
    assert dict(zip(CASES, found, strict=True)) == {name: case[1] for name, case in CASES.items()}


@given(
    total=st.integers(1, 10**6),
    used_share=st.floats(0, 0.5),
    provisioned=st.integers(0, 10**7),
    reserved=st.integers(0, 30),
    setting=st.sampled_from(["auto", "1.0", "2.5", "20.0"]),
)
def test_the_ratio_and_the_headroom_are_cinder_s(total, used_share, provisioned, reserved, setting):
    objects.register_all()
    from cinder.scheduler import host_manager
    from cinder.scheduler.filters.capacity_filter import CapacityFilter

    reported = {
        "total_capacity_gb": total,
        "free_capacity_gb": round(total * (1 - used_share), 2),
        "provisioned_capacity_gb": provisioned,
        "reserved_percentage": reserved,
        "max_over_subscription_ratio": setting,
        "thin_provisioning_support": True,
        "timestamp": None,
    }
    state = host_manager.PoolState("host@backend", None, {}, "pool")
    state.update_from_volume_capability(dict(reported))
    ratio = capabilities.over_subscription_ratio(reported, setting)
    assert ratio == state.max_over_subscription_ratio

    headroom = math.floor(capabilities.headroom_gb(reported))
    for size, passes in ((headroom - 1, True), (max(1, headroom + 2), False)):
        if size > 0:
            assert CapacityFilter().backend_passes(state, {"size": size}) == passes


def test_no_requirement_of_ours_can_force_an_upgrade_on_cinder():
    def requirements(distribution):
        parsed = map(Requirement, importlib.metadata.requires(distribution))
        return {canonicalize_name(r.name): r.specifier for r in parsed if not r.marker}

    ours, cinder_s = requirements("capacity-reporter"), requirements("cinder")
    shared = ours.keys() & cinder_s.keys()
    assert "oslo-messaging" in shared
    for name in shared:
        [floor] = (clause.version for clause in cinder_s[name] if clause.operator == ">=")
        assert floor in ours[name], name


def test_a_request_that_does_not_get_the_scheduling_lock_goes_on_and_says_so(caplog, monkeypatch):
    objects.register_all()
    from cinder.common import config  # noqa: F401

    from capacity_reporter.scheduler import driver

    monkeypatch.setattr(driver, "_LOCK_WAIT_SECONDS", 0.01)
    with (
        mock.patch("cinder.scheduler.host_manager.HostManager._update_backend_state_map"),
        mock.patch("cinder.context.get_admin_context"),
        mock.patch("cinder.volume.rpcapi.VolumeAPI"),
    ):
        scheduler = driver.VirtualUsageScheduler()
    with scheduler._choosing(None, {}):
        assert "another request has held it" not in caplog.text
        with scheduler._choosing(None, {}):
            assert "another request has held it" in caplog.text
