"""Every answer for the example capture, byte for byte. `--pin` writes the expected files again."""

import time
from pathlib import Path

import pytest

from capacity_reporter import api

EXAMPLE = "examples/old-cloud.json.gz"
PINNED = Path("tests/data/pinned")
VIEWS = {
    "pools": "scan --size 1G",
    "images": "scan --images --written",
    "projects": "scan --by project --written",
    "kinds": "scan --by kind",
    "namespaces": "scan --by namespace",
    "what_if": "what-if",
    "forecast": "forecast --growth 1G --fill 60%",
    "audit": "audit",
    "reclaim": "reclaim",
    "rebalance": "rebalance --live",
    "relief": "rebalance --target-use 60% --live --retype fast=standard",
    "verdict": "report",
    "left": "rebalance --drain fast --left",
}


@pytest.fixture
def expect(request, monkeypatch):
    # Without crushtool, whose release differs from one machine to the next.
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    # On the day after the capture, since an old one changes the verdict.
    taken_at = api.load(EXAMPLE).taken_at.timestamp()
    monkeypatch.setattr(time, "time", lambda: taken_at + 86400)

    def compare(name, text):
        if request.config.getoption("--pin"):
            (PINNED / name).write_text(text)
        assert text == (PINNED / name).read_text()

    yield compare
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize("form", ["json", "csv"])
@pytest.mark.parametrize("view", VIEWS)
def test_each_answer_is_as_it_was_pinned(command, expect, view, form):
    out, _ = command(*VIEWS[view].split(), "--from", EXAMPLE, "-f", form)
    expect(f"{view}.{form}", out)


def test_the_page_is_as_it_was_pinned(command, expect):
    out, _ = command("report", "--from", EXAMPLE, "--growth", "1G", "--output", "-")
    expect("report.html", out)
