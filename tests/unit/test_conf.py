import subprocess
import sys
from pathlib import Path

import pytest

from capacity_reporter.conf import backends, files, options
from capacity_reporter.exception import ConfigurationError
from tests.cinder_confs import BOTH, CASES, PLAIN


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
