"""Which backends the files of several hosts describe, and what they say of moves."""

import socket

import pytest

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.reading.access import Access
from capacity_reporter.settings import Settings

RBD = "volume_driver = cinder.volume.drivers.rbd.RBDDriver"


@pytest.fixture
def conf(tmp_path):
    def conf(defaults="", backend=""):
        path = tmp_path / f"{len([*tmp_path.iterdir()])}.conf"
        path.write_text(f"[DEFAULT]\nenabled_backends = a\n{defaults}\n[a]\n{RBD}\n{backend}\n")
        return str(path)

    return conf


def configuration(*own, **others):
    files = [f"--config-file={path}" for path in own]
    return Access(files, host_configs=list(others.items())).configuration(Settings())


def test_a_file_describes_the_backends_of_its_own_host_alone(conf):
    found = configuration(
        conf(),
        two=conf(backend="disk_geometry = 4k"),
        pair=conf("cluster = pair", "rbd_max_clone_depth = 0"),
        three=conf("host = three", "backend_host = rbd:shared"),
    )
    here = f"{socket.gethostname()}@a"
    assert list(found.volume_drivers) == [here, "two@a", "pair@a", "rbd:shared@a"]
    assert (found.disk_geometries, found.copying_clones) == ({"two@a": "4k"}, ("pair@a",))


def test_a_file_of_another_host_than_it_is_given_for_is_refused(conf):
    with pytest.raises(ConfigurationError, match="gives two a file that describes three"):
        configuration(two=conf("host = three"))


def test_the_hosts_of_a_cluster_must_agree(conf):
    assert (
        len(configuration(conf("cluster = pair"), two=conf("cluster = pair")).volume_drivers) == 1
    )
    with pytest.raises(ConfigurationError, match="describe pair@a differently"):
        configuration(conf("cluster = pair"), two=conf("cluster = pair", "disk_geometry = 4k"))


def test_a_filter_for_hints_counts_in_any_file(conf):
    apart = conf("scheduler_default_filters = CapacityFilter, DifferentBackendFilter")
    plain = conf("scheduler_default_filters = CapacityFilter")
    assert configuration(plain).hint_filters == configuration(conf()).hint_filters == ()
    for found in (configuration(apart, plain), configuration(plain, two=apart)):
        assert found.hint_filters == ("DifferentBackendFilter",)


def test_cinder_s_own_file_is_found_if_it_has_an_rbd_backend(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (path := tmp_path / "cinder.conf").write_text("[DEFAULT]\nenabled_backends = a\n")
    assert Access().with_default_config() == Access()
    path.write_text(f"{path.read_text()}[a]\n{RBD}\n")
    assert Access().with_default_config().config == [f"--config-file={path}"]
