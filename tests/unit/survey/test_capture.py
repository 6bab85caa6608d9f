"""Captures and the script interface, with no server, no bindings and no openstacksdk."""

import contextlib
import gzip
import io
import json
import random
import re
import resource
import shlex
from dataclasses import fields, replace
from pathlib import Path

import msgspec
import pytest

from capacity_reporter import api
from capacity_reporter.survey.value import Part, SecondLook
from tests.support.captures import EXAMPLE, cli, complaint

VERSION_1 = Path("tests/data/captures/version_1.json.gz").absolute()


def repacked(change):
    """A capture with no checksums, after `change` has had its first line and its parts."""
    first, *lines = gzip.decompress(VERSION_1.read_bytes()).splitlines(keepends=True)
    header = json.loads(first)
    parts = dict(zip(header.pop("parts"), lines, strict=True))
    change(header, parts)
    header.setdefault("parts", {name: len(line) for name, line in parts.items()})
    return gzip.compress(b"".join([msgspec.json.encode(header), b"\n", *parts.values()]))


def test_a_capture_of_version_1_opens_whole():
    survey = api.load(VERSION_1)
    assert survey.has(map(Part, ("images", "descriptions", "volumes", "backends", "second_look")))
    counted = (survey.images, survey.volumes, survey.compute.servers, survey.backups)
    assert list(map(len, counted)) == [43, 25, 11, 3]
    assert sum(image.written_bytes for image in api.images(survey)) == 7_952_400_384
    assert [pool.provisioned_bytes >> 20 for pool in api.pools(survey)] == [
        22528, 7168, 1408, 29696, 13312, 3072
    ]  # fmt: skip


def test_the_example_is_small_and_has_every_part():
    assert EXAMPLE.stat().st_size < 200_000
    assert api.load(EXAMPLE).has(Part)


def test_what_is_saved_loads_as_it_was_and_only_its_owner_may_read_it(tmp_path):
    survey, path = api.load(EXAMPLE), tmp_path / "capture"
    path.touch(0o644)
    api.save(survey, path)
    again = api.load(path)
    assert path.stat().st_mode & 0o777 == 0o600
    for name in vars(survey).keys() - {"second_look", "backends"}:
        assert getattr(again, name) == getattr(survey, name), name
    assert api.audit(again) == api.audit(survey)
    limits = api.Limits(drained=frozenset({"node1@fast"}), is_live=True)
    assert api.plan(again, limits) == api.plan(survey, limits)


def test_a_second_look_may_hold_any_part(tmp_path):
    first = replace(api.load(EXAMPLE), second_look=None)
    later = replace(first, backups=first.backups[1:])
    api.save(replace(first, second_look=SecondLook(later)), tmp_path / "capture")
    assert api.load(tmp_path / "capture").second_look.survey.backups == later.backups


def test_the_readme_s_command_answers_from_the_example_and_says_how_old_it_is():
    lines = re.findall(
        r"^    capacity-reporter (.*--from [^#]*)", Path("README.md").read_text(), re.M
    )
    assert lines
    for line in lines:
        done = cli(*shlex.split(line.splitlines()[0]))
        assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
        assert re.match(r"From a capture of 20\d\d-\d\d-\d\d .*, which is .* old\.\n", done.stderr)


@pytest.mark.parametrize(
    "command",
    [
        "scan --images --written",
        "scan --by project",
        "what-if",
        "audit",
        "reclaim",
        "rebalance --live",
        "rebalance --left",
        "forecast",
        "scan",
    ],
)
def test_each_command_answers_from_a_capture(command):
    done = cli(*command.split(), "--from", EXAMPLE, "-f", "json")
    assert done.returncode == 0, done.stderr
    answer = json.loads(done.stdout)
    assert (answer.pop("complete"), answer.pop("problems")) == (True, [])
    assert any(answer.values())


@pytest.mark.parametrize(
    ("view", "command", "key"),
    [
        (api.pools, "scan", "pools"),
        (api.images, "scan --images --written", "images"),
        (api.projects, "scan --by project --written", "groups"),
    ],
)
def test_the_typed_rows_are_the_command_s_json(view, command, key):
    printed = json.loads(cli(*command.split(), "--from", EXAMPLE, "-f", "json").stdout)[key]
    rows = view(api.load(EXAMPLE))
    assert msgspec.convert(printed, list[type(rows[0])]) == rows
    assert printed[0].keys() == {field.name for field in fields(rows[0])}


def test_the_manual_s_examples_print_what_it_says():
    page, names = Path("docs/api.md").read_text(), {}
    examples = re.findall(r"```python\n([^`]*)```\n\n```text\n([^`]*)```", page)
    assert len(examples) == page.count("```python") - 1 > 0
    for code, expected in examples:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        assert printed.getvalue() == expected


def test_apply_refuses_a_capture():
    done = cli("rebalance", "--from", EXAMPLE, "--apply", "--yes")
    assert ("takes no --from" in complaint(done, 2), done.stdout) == (True, "")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (lambda: b"", "is empty"),
        (lambda: b'{"moves": []}', "is not a capture"),
        (lambda: gzip.compress(b'{"moves": []}'), "is not a capture"),
        (lambda: VERSION_1.read_bytes()[:-5], "is cut short"),
        (lambda: VERSION_1.read_bytes()[:3000], "is cut short"),
        (lambda: VERSION_1.read_bytes()[:-8] + bytes(8), "is damaged"),
        (lambda: repacked(lambda _, parts: parts.update(pools=b"[]\n")), "is damaged"),
        (lambda: repacked(lambda header, _: header.update(version=2)), "version 2.*upgrade"),
        (lambda: repacked(lambda header, _: header.update(parts={"a": 2**40})), "more than 2.0"),
        (lambda: VERSION_1.read_bytes() + gzip.compress(bytes(2**20)) * 4096, "longer than"),
    ],
)
def test_a_bad_capture_is_refused_in_one_line(data, words, tmp_path):
    (path := tmp_path / "capture").write_bytes(data())

    def cap_memory():
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))

    assert re.search(words, complaint(cli("scan", "--from", path, preexec_fn=cap_memory), 2))


def test_a_changed_byte_is_refused_unless_it_changes_nothing(tmp_path):
    chance, whole, path = random.Random(1), EXAMPLE.read_bytes(), tmp_path / "capture"
    pools, refused = api.pools(api.load(EXAMPLE)), 0
    for position in chance.sample(range(len(whole)), 100):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        try:
            assert api.pools(api.load(path)) == pools
        except api.CapacityReporterError:
            refused += 1
    assert refused > 90


def test_a_later_release_s_parts_are_passed_over_and_an_absent_one_is_unknown(tmp_path):
    def change(_header, parts):
        parts["from_the_future"] = b"[1]\n"
        del parts["volumes"], parts["second_look"]

    (path := tmp_path / "capture").write_bytes(repacked(change))
    assert api.pools(api.load(path)) == api.pools(api.load(VERSION_1))
    assert "lacks what OpenStack knows" in complaint(cli("audit", "--from", path), 2)


def test_when_the_disk_fills_the_old_report_stays_whole(tmp_path):
    (page := tmp_path / "page.html").write_text("yesterday's")

    def fill_at_4_kib():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    # Python would keep its cached modules cut short too.
    limited = {"preexec_fn": fill_at_4_kib, "env": {"PYTHONDONTWRITEBYTECODE": "1"}}
    done = cli("report", "--from", EXAMPLE, "--output", page, **limited)
    assert "cannot write" in complaint(done, 2)
    assert ([*tmp_path.iterdir()], page.read_text()) == ([page], "yesterday's")


@pytest.mark.parametrize("form", ["table", "json", "csv"])
def test_a_standard_output_that_cannot_be_written_gets_one_line(form):
    with open("/dev/full", "w") as full:
        done = cli("scan", "--images", "--from", EXAMPLE, "-f", form, stdout=full)
    assert "cannot write to standard output" in complaint(done, 1)


def test_an_emoji_is_spelled_out_on_a_latin_1_terminal(tmp_path):
    survey = api.load(EXAMPLE)
    images = (survey.images[0]._replace(name="café 🐙"),)
    api.save(replace(survey, images=images, second_look=None), path := tmp_path / "capture")
    latin = {"PYTHONIOENCODING": "latin-1"}
    done = cli("scan", "--images", "--from", path, env=latin, encoding="latin-1")
    assert (done.returncode, "café \\U0001f419" in done.stdout) == (0, True)


def test_debug_gives_the_traceback_that_a_bug_s_line_asks_for():
    bug = "from capacity_reporter.cli import scan; scan.run = lambda _: 1 / 0"
    assert "--debug" in complaint(cli("scan", before=bug), 1)
    assert "Traceback" in cli("scan", "--debug", before=bug).stderr
