import subprocess
import sys
from pathlib import Path

import pytest
from oslo_config import cfg
from oslo_log import log

from capacity_reporter import rpc
from capacity_reporter.conf import backends, files, options
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import Login
from tests.support.cinder_confs import BOTH, CASES, PLAIN


def found_in(*arguments):
    conf = files.load([str(argument) for argument in arguments])
    options.read_settings(conf)
    return {b.name: (b.pool, b.login.user) for b in backends.rbd_backends(conf)}


@pytest.mark.parametrize(("text", "expected"), CASES.values(), ids=CASES)
def test_the_backends_of_a_file_as_people_write_it(tmp_path, text, expected):
    (tmp_path / "cinder.conf").write_bytes(text.encode())
    assert found_in("--config-file", tmp_path / "cinder.conf") == expected


def test_later_files_and_directories_win(tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "first").write_text(PLAIN)
    (tmp_path / "second").write_text("[fast]\nrbd_pool = second\nrbd_user = second\n")
    (tmp_path / "d" / "third.conf").write_text("[fast]\nrbd_pool = third\n")
    given = [f"--config-file={tmp_path / name}" for name in ("first", "second")]
    assert found_in(*given, "--config-dir", tmp_path / "d") == BOTH | {
        "node@fast": ("third", "second")
    }


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"[DEFAULT]\n", r"no RBD backend among enabled_backends \(not set\); give"),
        (b"[DEFAULT]\nrabbit//user hunter2\n", r"does not parse \(line 2"),
        (PLAIN.encode("utf-16"), "save it as UTF-8"),
        (PLAIN.encode("utf-8-sig"), "no byte order mark"),
        (PLAIN.replace("ssd", "$nothing").encode(), r"rbd_pool in \[fast\] uses a \$variable"),
        (PLAIN.replace("ssd", "$rbd_pool").encode(), r"correct rbd_pool in \[fast\]"),
        (f"{PLAIN}[capacity_reporter]\nsweep_interval = 0".encode(), "correct sweep_interval in"),
    ],
    ids=["empty", "bad line", "UTF-16", "BOM", "unset variable", "circular", "bad option"],
)
def test_a_bad_file_is_refused_in_one_line_that_quotes_no_secret(tmp_path, content, says):
    (tmp_path / "cinder.conf").write_bytes(content)
    with pytest.raises(ConfigurationError, match=says) as refusal:
        found_in("--config-file", tmp_path / "cinder.conf")
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_the_sample_is_current():
    generator = Path(sys.executable).with_name("oslo-config-generator")
    generated = subprocess.check_output([generator, "--namespace", "capacity_reporter"], text=True)
    sample = Path("etc/capacity-reporter.conf.sample").read_text()
    assert sample == generated, "run `tools/test -e genconfig`"


def test_variables_are_read_in_the_options_of_oslo_s_libraries_too(tmp_path):
    (tmp_path / "cinder.conf").write_text(
        "[DEFAULT]\nmy_ip = 127.0.0.7\nsecret = hunter2\nlogs = /var/log\nlog_dir = $logs/cinder\n"
        "transport_url = rabbit://${database.user}:$secret@$my_ip:5672/\n"
        "[database]\nuser = cinder\n"
        "[oslo_messaging_rabbit]\nssl_ca_file = $state_path/$authority\nauthority = ca.pem\n"
        "[capacity_reporter]\nmetrics_host = $my_ip\n"
    )
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    files.load([f"--config-file={tmp_path}/cinder.conf"], conf)
    assert options.read_settings(conf).metrics_host == "127.0.0.7"
    rpc.make_transport(conf)
    assert conf.transport_url == "rabbit://cinder:hunter2@127.0.0.7:5672/"
    assert conf.oslo_messaging_rabbit.ssl_ca_file == "/var/lib/cinder/ca.pem"
    assert conf.log_dir == "/var/log/cinder"


def test_my_ip_has_cinder_s_default(tmp_path, monkeypatch):
    monkeypatch.setitem(files._CINDER_DEFAULTS, "my_ip", lambda: "127.0.0.9")
    (tmp_path / "cinder.conf").write_text("[capacity_reporter]\nmetrics_host = $my_ip\n")
    conf = files.load([f"--config-file={tmp_path}/cinder.conf"])
    assert options.read_settings(conf).metrics_host == "127.0.0.9"


def test_replication_devices_are_reached_as_the_rbd_driver_reaches_them(tmp_path):
    devices = "replication_device = backend_id:b\nreplication_device = backend_id:c,conf:/c,user:u"
    (tmp_path / "cinder.conf").write_text(f"{PLAIN}{devices}\n")
    fast, slow = backends.rbd_backends(files.load([f"--config-file={tmp_path}/cinder.conf"]))
    assert fast.replication_targets == ()
    assert slow.replication_targets == (
        Login("/etc/ceph/b.conf", "cinder", "b"),
        Login("/c", "u", "c"),
    )


def test_the_scheduler_keeps_its_good_options_and_only_observes_if_that_one_is_mistyped(tmp_path):
    (tmp_path / "cinder.conf").write_text(
        "[capacity_reporter]\nratio_offsets = rbd:volumes@fast: -0.2, old:1,\n"
        "avoid_backends = a, b,\nweight_multiplier = heavy\nobserve_only = ture\n"
    )
    errors = []
    found = options.read_settings(
        files.load([f"--config-file={tmp_path}/cinder.conf"]), errors.append
    )
    assert (found.ratio_offsets, found.avoid_backends) == (
        {"rbd:volumes@fast": -0.2, "old": 1},
        ("a", "b"),
    )
    assert (found.weight_multiplier, found.observe_only, len(errors)) == (1, True, 2)


def test_a_variable_is_read_anew_when_the_files_are_loaded_again(tmp_path):
    conf = cfg.ConfigOpts()
    for pool in ("old", "new"):
        (tmp_path / "c").write_text(f"{PLAIN.replace('ssd', '$mine')}[DEFAULT]\nmine = {pool}\n")
        files.load([f"--config-file={tmp_path}/c"], conf)
        assert backends.rbd_backends(conf)[0].pool == pool
