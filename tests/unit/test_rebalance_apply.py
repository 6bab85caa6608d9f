"""The saved plan, the check before each move, and the order in which moves start and stop."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from capacity_reporter.cli.rebalance_output import print_plan
from capacity_reporter.cloud import mover
from capacity_reporter.cloud.records import CloudError, Refused
from capacity_reporter.driver import OpenedImage
from capacity_reporter.exception import CephError, ConfigurationError
from capacity_reporter.planning.rebalance.plan import decode, encode
from capacity_reporter.planning.rebalance.recheck import (
    Clearance,
    Objection,
    Rechecker,
    check_cloud,
)
from tests.unit.test_rebalance import GIB, OTHER_FSID, pile, planned, tangled, with_quotas
from tools.generated_clouds import Described, backend

SAMPLE = Path(__file__).with_name("plans") / "version_1.json"


class TestSavedPlan:
    def test_a_plan_of_version_1_can_still_be_read(self):
        plan = decode(SAMPLE.read_bytes())
        assert [(move.source, move.destination, move.size_bytes) for move in plan.moves] == [
            (backend("a"), backend("b"), 100 * GIB)
        ] * 2
        assert [bool(move.command) for move in plan.moves] == [False, True]

    def test_every_key_of_version_1_is_still_written(self):
        def assert_starts_with(new, old):
            if isinstance(old, dict):
                assert list(new)[: len(old)] == list(old)
                for key in old:
                    assert_starts_with(new[key], old[key])
            elif isinstance(old, list):
                for pair in zip(new, old, strict=True):
                    assert_starts_with(*pair)
            else:
                assert new == old

        assert_starts_with(encode(decode(SAMPLE.read_bytes())), json.loads(SAMPLE.read_text()))

    @pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
    def test_a_plan_may_have_been_saved_on_windows(self, encoding):
        saved = SAMPLE.read_text().replace("\n", "\r\n").encode(encoding)
        assert decode(saved) == decode(SAMPLE.read_bytes())

    def test_a_key_of_a_later_release_is_ignored(self):
        later = json.loads(SAMPLE.read_text()) | {"new": 1}
        assert decode(json.dumps(later).encode()) == decode(SAMPLE.read_bytes())

    def test_a_plan_that_is_cut_short_anywhere_is_refused(self):
        saved = SAMPLE.read_bytes().rstrip()
        for length in range(len(saved)):
            with pytest.raises(ConfigurationError, match="damaged or cut short"):
                decode(saved[:length])

    @pytest.mark.parametrize(
        ("change", "words"),
        [
            (lambda plan: plan | {"version": 3}, "has version 3, and this release reads up to"),
            (lambda plan: plan | {"moves": [plan["moves"][0] | {"server_id": "x"}]}, "a live move"),
            (lambda plan: plan | {"version": True}, "damaged"),
            (lambda plan: plan | {"moves": plan["moves"] * 2}, "moves a volume twice"),
            (lambda plan: plan | {"moves": [{"volume_id": "x"}]}, "missing required field"),
            (lambda plan: plan | {"moves": [plan["moves"][0] | {"size_bytes": -1}]}, "size_bytes"),
            (lambda plan: plan | {"target_ratio": float("nan")}, "target_ratio"),
            (lambda plan: {"pools": plan["pools"]}, "no known version"),
            (lambda plan: [plan], "no known version"),
        ],
    )
    def test_a_malformed_plan_is_refused_before_any_login(self, change, words, tmp_path):
        (path := tmp_path / "plan").write_text(json.dumps(change(json.loads(SAMPLE.read_text()))))
        done = command("--apply", "--yes", "--plan", path)
        [line] = done.stderr.splitlines()
        assert (done.returncode, done.stdout) == (2, "")
        assert words in line

    def test_a_plan_for_another_cloud_is_refused(self):
        plan = planned(pile())
        check_cloud(plan, pile().facts())
        with pytest.raises(ConfigurationError, match="the Ceph cluster"):
            check_cloud(plan, Described([replace(with_quotas(), fsid=OTHER_FSID)]).facts())
        with pytest.raises(ConfigurationError, match="the backend host@b"):
            check_cloud(plan, Described([with_quotas("ac")]).facts())


def command(*arguments):
    """In a process that cannot import openstacksdk, so that it can reach no cloud."""
    code = (
        "import sys; sys.modules['openstack'] = None; "
        "from capacity_reporter.cli.main import run; run()"
    )
    words = [sys.executable, "-c", code, "rebalance", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "pip install 'capacity-reporter[openstack]'"),
        (["--yes"], "--yes does nothing without --apply"),
        (["--retype", "a=b"], "add --drain"),
        (["--allow-full-copies"], "add --live or --retype"),
        (["--left", "--apply"], "give one of them"),
        (["--apply", "--plan", SAMPLE, "--live"], "--live cannot change a saved"),
        (["--plan", SAMPLE], "--plan does nothing without --apply"),
        (["--apply", "--plan", SAMPLE, "--max-bytes", "0"], "--max-bytes cannot change a saved"),
        (["--apply", "--plan", SAMPLE.parent], "cannot read the plan"),
        (["--apply", "--plan", ""], "cannot read the plan"),
    ],
)
def test_wrong_usage_gets_one_line(arguments, words):
    done = command(*arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert words in line


@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_name_stays_text(form, capsys):
    print_plan(planned(pile(project_id="=[red]x\x1b[2J", name="@a\nb")), form, is_applied=False)
    shown = capsys.readouterr().out
    assert ("'=[red]x\\x1b[2J,'@a\\nb" if form == "csv" else "=[red]x\\x1b[2J") in shown


class TestRecheck:
    @pytest.fixture(autouse=True)
    def _planned(self):
        self.cloud = pile()
        self.plan = planned(self.cloud)
        self.move = self.plan.moves[0]
        self.images = {"a": OpenedImage(100 * GIB, (), False)}

    def clear(self):
        rechecker = Rechecker(self.plan, lambda _fsid, pool, _name: self.images.get(pool))
        return rechecker.clear(self.move, self.cloud.facts())

    def test_an_unchanged_move_is_cleared(self):
        name = f"volume-{self.move.volume_id}"
        assert self.clear() == Clearance(backend("b"), f"a/{name}", f"b/{name}")

    @pytest.mark.parametrize(
        ("fields", "words"),
        [
            ({"backend": backend("b")}, "already on its destination"),
            ({"is_attached": True}, "attached"),
            ({"status": "reserved"}, "status"),
            ({"migration_status": "migrating"}, "already migrating"),
            ({"size_bytes": 101 * GIB}, "extended"),
            ({"volume_type": "pinned"}, "volume type"),
            ({"availability_zone": "east"}, "availability zone"),
        ],
    )
    def test_a_volume_that_changed_is_skipped(self, fields, words):
        volumes, id_ = self.cloud.volumes, self.move.volume_id
        self.cloud.extra_specs["pinned"] = {"volume_backend_name": "a"}
        volumes[id_] = replace(volumes[id_], **fields)
        with pytest.raises(Objection, match=words):
            self.clear()

    @pytest.mark.parametrize(
        ("images", "words"),
        [
            ({"a": None}, "not found"),
            ({"a": OpenedImage(101 * GIB, (), False)}, "resized"),
            ({"a": OpenedImage(100 * GIB, ("backup.1.snap.2",), False)}, "RBD snapshots"),
            ({"a": OpenedImage(100 * GIB, ("volume-1.clone_snap",), False)}, "source of a clone"),
            ({"a": OpenedImage(100 * GIB, (), True)}, "has its image open"),
            ({"b": OpenedImage(1, (), False)}, "same name"),
        ],
    )
    def test_an_image_that_changed_is_skipped(self, images, words):
        self.images |= images
        with pytest.raises(Objection, match=words):
            self.clear()

    @pytest.mark.parametrize(("section", "words"), [("a", "backend is down"), ("b", "It is down")])
    def test_a_backend_that_went_down_is_not_used(self, section, words):
        self.cloud.services[section] = replace(self.cloud.services[section], is_up=False)
        with pytest.raises(Objection, match=words):
            self.clear()

    def test_a_destination_that_filled_up_is_not_used(self):
        self.cloud.add("b", 1000)
        with pytest.raises(Objection, match="higher ratio than its source"):
            self.clear()
        self.cloud.capabilities["b"]["total_capacity_gb"] = 50
        with pytest.raises(Objection, match="CapacityFilter"):
            self.clear()

    def test_an_edited_plan_cannot_send_a_volume_to_another_cluster(self):
        self.cloud = Described([with_quotas("a"), replace(with_quotas("b"), fsid=OTHER_FSID)])
        self.move = replace(self.move, volume_id=self.cloud.add("a", 100))
        with pytest.raises(Objection, match="another Ceph cluster"):
            self.clear()

    @pytest.mark.parametrize("seed", range(40))
    def test_every_move_of_a_fresh_plan_is_cleared(self, seed):
        cloud = tangled(seed)
        facts = cloud.facts()
        [pools] = [report.layout.pools_by_id for report in facts.reports.values()]
        images = {
            (image.fsid, pools[image.pool_id].name, image.name): OpenedImage(
                image.size_bytes, (), 0
            )
            for [image] in facts.images.values()
        }
        plan = planned(cloud)
        rechecker = Rechecker(plan, lambda *where: images.get(where))
        for move in plan.moves:
            assert rechecker.clear(move, facts).host == move.destination


class ScriptedCinder:
    """Each move ends at the third look, and goes as `ends` says for its position."""

    looks_needed = 3

    def __init__(self, cloud, ends):
        self.cloud, self.ends, self.hosts, self.looks, self.most_at_once = cloud, ends, {}, {}, 0

    def migrate(self, volume_id, host):
        end = self.ends.get(len(self.hosts))
        self.hosts[volume_id] = host, end
        if end in (Refused, CloudError):
            raise end("no")
        self.looks[volume_id] = 0
        self.most_at_once = max(self.most_at_once, len(self.looks))

    def volume(self, volume_id):
        (host, end), volume = self.hosts[volume_id], self.cloud.volumes[volume_id]
        self.looks[volume_id] += 1
        if end == "api blinks" and self.looks[volume_id] == 1:
            raise CloudError("no answer")
        if end == "hangs" or self.looks[volume_id] < self.looks_needed:
            return replace(volume, migration_status="migrating")
        del self.looks[volume_id]
        return volume if end == "fails" else replace(volume, backend=host)


@pytest.mark.parametrize(
    ("ends", "outcomes"),
    [
        ({}, "MMMMM"),
        ({1: "api blinks"}, "MMMMM"),
        ({0: "fails"}, "FM"),
        ({1: Refused}, "FM"),
        ({1: CloudError}, "FM"),
        ({4: "hangs"}, "MMMMF"),
        ({"check": Objection}, "SSSSS"),
        ({"check": CephError}, "F"),
    ],
)
def test_few_moves_run_at_once_and_none_starts_after_a_failure(ends, outcomes, monkeypatch):
    def clear(move):
        if "check" in ends:
            raise ends["check"]("no")
        return Clearance(move.destination, "a/image", "b/image")

    monkeypatch.setattr(mover, "POLL_SECONDS", 0)
    cloud = pile()
    cinder = ScriptedCinder(cloud, ends)
    timeout = 0.5 if "hangs" in ends.values() else None
    results = list(mover.Mover(cinder, clear, 2, timeout).run(planned(cloud).moves))
    assert "".join(result.outcome.name[0] for result in results) == outcomes
    assert cinder.most_at_once <= 2
    assert len(cinder.hosts) == (0 if "check" in ends else len(outcomes))
