"""Writes `docs/report.png`: the page for the demo's cloud, as the stock scheduler leaves it.

Run it as `tools/test -e screenshot`.
"""

import os
from pathlib import Path

from tools.browser import chromium
from tools.sandbox import burst
from tools.sandbox.burst import DEMO_DIVISOR
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import BIN, Cloud
from tools.sandbox.processes import Sandbox, run

PATH = Path(__file__).parent.parent / "docs" / "report.png"


def _write_report(sandbox: Sandbox, path: Path) -> None:
    ceph, cloud = Ceph(sandbox, [Osd(16 * TIB // DEMO_DIVISOR, store="memstore")]), Cloud(sandbox)
    cloud.configure(burst.quota_pools(ceph, divisor=DEMO_DIVISOR))
    cloud.start_volume()
    cloud.start_scheduler()
    cloud.wait_for_backends()
    burst.run(cloud.api, divisor=DEMO_DIVISOR)
    flags = ("--config-file", cloud.conf, "--output", path)
    run(BIN / "capacity-reporter", "report", *flags, env=cloud.api.login)


def main() -> None:
    # OS_CLOUD, for one, would win over the sandbox's login.
    for name in [name for name in os.environ if name.startswith("OS_")]:
        del os.environ[name]
    with Sandbox() as sandbox:
        _write_report(sandbox, report := sandbox.path / "report.html")
        with chromium() as browser:
            page = browser.new_page(viewport={"width": 992, "height": 800})
            page.goto(report.as_uri())
            page.screenshot(path=PATH, full_page=True)


if __name__ == "__main__":
    main()
