"""Writes `docs/report.png`: the top of the page for the old cloud in `examples/`.

Run it as `tools/test -e screenshot`.
"""

import sys
import tempfile
from pathlib import Path

from tools.browser import chromium
from tools.sandbox.processes import run

_ROOT = Path(__file__).parent.parent
PATH = _ROOT / "docs" / "report.png"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, chromium() as browser:
        report = Path(directory, "report.html")
        flags = ("--from", _ROOT / "examples" / "old-cloud.json.gz", "--output", report)
        run(Path(sys.executable).with_name("capacity-reporter"), "report", *flags)
        page = browser.new_page(viewport={"width": 992, "height": 780})
        page.goto(report.as_uri())
        page.screenshot(path=PATH)


if __name__ == "__main__":
    main()
