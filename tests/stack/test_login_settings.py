"""What a login is made of, as `openstack --os-cloud` has it. Nothing is sent."""

import os

import pytest

from capacity_reporter.cloud.login import connect
from capacity_reporter.exception import BadLogin

CLOUDS = """\
clouds:
  x:
    auth: {auth_url: "http://127.0.0.1:1/v3", user_id: u, password: p, project_id: i}
    regions: [One, Two]
    interface: internal
    cacert: /own.pem
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("OS_")]:
        monkeypatch.delenv(name)
    (path := tmp_path / "clouds.yaml").write_text(CLOUDS)
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(path))
    return path


def settings():
    config = connect("x").config
    return config.get_region_name(), config.get_interface(), config.get_requests_verify_args()[0]


def test_a_variable_replaces_only_its_own_setting(path, monkeypatch):
    assert settings() == ("One", "internal", "/own.pem")
    monkeypatch.setenv("OS_REGION_NAME", "Two")
    assert settings() == ("Two", "internal", "/own.pem")
    monkeypatch.setenv("OS_INTERFACE", "public")
    monkeypatch.setenv("OS_CACERT", "/other.pem")
    assert settings() == ("Two", "public", "/other.pem")


def test_a_region_that_the_cloud_lacks_is_refused(path, monkeypatch):
    monkeypatch.setenv("OS_REGION_NAME", "Three")
    with pytest.raises(BadLogin, match="Three is not a valid region"):
        connect("x")


def test_a_file_that_does_not_parse_is_named_with_its_line(path):
    path.write_text(CLOUDS.replace("    interface", "\tinterface"))
    with pytest.raises(BadLogin, match=f"^line 5 of {path} does not parse"):
        connect("x")
