"""Captures as people keep and pass them, and what is left out of them."""

import gzip
import itertools
import json
from dataclasses import replace
from datetime import timedelta

import pytest

from capacity_reporter import api
from capacity_reporter.model.cinder import Catalog
from capacity_reporter.model.extra_specs import satisfies
from capacity_reporter.survey import capture
from capacity_reporter.survey.value import Part
from capacity_reporter.survey.withheld import without_secrets
from tests.support.captures import EXAMPLE, cli, complaint
from tools.sandbox import released


@pytest.fixture(scope="module", params=["older", "with checksums"])
def packed(request):
    return EXAMPLE.read_bytes() if request.param == "older" else capture.encode(api.load(EXAMPLE))


@pytest.mark.parametrize("command", [["scan", "--by=project"], ["forecast"]])
def test_a_capture_may_be_gunzipped_or_piped(packed, command, tmp_path):
    def answer(source, data=b""):
        done = cli(*command, "-f", "json", "--from", source, input=data, text=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "capture.json").write_bytes(plain := gzip.decompress(packed))
    (tmp_path / "plan.json").write_text('{"moves": []}')
    found = {answer(tmp_path), answer("-", packed), answer("/dev/stdin", plain)}
    assert found == {answer(EXAMPLE)}


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(b'"volumes-hdd"', b'"renamed"', 1),
        lambda text: text.replace(b'"volumes-hdd"', b'"volumes-hdd-renamed"', 1),
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: "\n".join(
            json.dumps(json.loads(x), indent=2) for x in text.splitlines()
        ).encode(),
    ],
    ids=["shorter", "longer", "CRLF", "a byte order mark", "indented"],
)
def test_one_that_is_seen_to_be_edited_is_refused_as_that(packed, edit, tmp_path):
    (path := tmp_path / "capture.json").write_bytes(edit(gzip.decompress(packed)))
    with pytest.raises(api.CapacityReporterError, match="has been edited"):
        api.load(path)


def test_each_part_is_trusted_by_its_own_checksum(tmp_path):
    survey, path = api.load(EXAMPLE), tmp_path / "capture.json"
    text, name = gzip.decompress(capture.encode(survey)), survey.volumes[0].name.encode()
    path.write_bytes(text.replace(b'"name":"%b"' % name, b'"name":"%b"' % name.upper(), 1))
    assert capture.load(path, [Part.IMAGES]).images == survey.images
    with pytest.raises(api.CapacityReporterError, match="its part `volumes` is not as it was"):
        api.load(path)
    path.write_bytes(gzip.compress(text)[:-1000])
    assert api.pools(capture.load(path, ())) == api.pools(survey)
    with pytest.raises(api.CapacityReporterError, match="is cut short"):
        api.load(path)


def test_a_directory_gives_its_newest_and_names_what_it_passed_over(command, tmp_path):
    survey = api.load(EXAMPLE)
    for name, days in {"a": 2, "b": 1, "c": 3}.items():
        taken_at = survey.taken_at - timedelta(days)
        api.save(replace(survey, taken_at=taken_at), tmp_path / f"{name}.json.gz")
    (tmp_path / "d.json.gz").write_bytes(EXAMPLE.read_bytes()[:300])
    out, err = command("scan", "--from", tmp_path, "-f", "json")
    assert f"{survey.taken_at - timedelta(1):%Y-%m-%d}" in err
    [problem] = json.loads(out)["problems"]
    assert "d.json.gz is cut short" in problem


def test_output_is_never_a_file_that_is_named_like_a_directory(tmp_path):
    for command in ("capture", "report"):
        done = cli(command, "--output", f"{tmp_path}/missing/")
        assert "there is no such directory" in complaint(done, 2)
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_standard_output_gets_the_page_and_nothing_else(name, tmp_path):
    done = cli("report", "--from", EXAMPLE, "--output", name, "-f", "json", cwd=tmp_path)
    assert (done.stdout[:9].lower(), done.stdout.rstrip()[-7:]) == ("<!doctype", "</html>")
    assert [*tmp_path.iterdir()] == []


def test_a_new_page_is_private_and_a_replaced_one_keeps_its_mode(command, tmp_path):
    page = tmp_path / "page.html"
    command("report", "--from", EXAMPLE, "--output", page)
    assert page.stat().st_mode & 0o777 == 0o600
    page.chmod(0o644)
    command("report", "--from", EXAMPLE, "--output", page)
    assert page.stat().st_mode & 0o777 == 0o644


def test_without_their_secrets_the_same_types_are_equal_and_go_to_the_same_backends():
    keys = ("vendor:api_key", "zone", "capabilities:zone", "capabilities:deep:key")
    values = ("hunter2", "hunter3", "<in> hunter", "<or> x <or> hunter3")
    specs = [{key: value} for key, value in itertools.product(keys, values)]
    specs += [{"volume_backend_name": "b", **specs[4]}, dict(specs[0]), {}]
    capabilities = {
        "h@a#a": {"zone": "hunter2", "location_info": "https://me:hunter2@array"},
        "h@b#b": {"zone": ["hunter3", "hunter2"], "volume_backend_name": "b"},
        "h@c#c": {"deep": {"key": "hunter3"}, "filter_function": "hunter2", "odd": "hunter2"},
    }
    catalog = Catalog((), capabilities, {str(n): each for n, each in enumerate(specs)})

    def meaning(catalog):
        types = catalog.extra_specs.values()
        takes = [
            satisfies(found, each) for found in catalog.capabilities.values() for each in types
        ]
        return takes, [one == other for one in types for other in types]

    stored = without_secrets(catalog)
    assert "hunter" not in str(stored)
    assert meaning(stored) == meaning(without_secrets(stored)) == meaning(catalog)


def test_the_released_reader_opens_a_new_capture(tmp_path):
    api.save(api.load(EXAMPLE), path := tmp_path / "capture")
    plans = [
        cli("rebalance", "--live", "-f", "csv", "--from", source, env=env, cwd=tmp_path).stdout
        for source, env in ((EXAMPLE, {}), (path, {"PYTHONPATH": released.python_path(tmp_path)}))
    ]
    assert plans[0] == plans[1] != ""
