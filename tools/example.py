"""Writes `examples/old-cloud.json.gz`: a capture of the old cloud that `tools/demo --aged` starts.

Run it as `tools/test -e example`.
"""

import os
from pathlib import Path

from tools.sandbox.aged.cloud import AgedCloud
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import Sandbox, run

PATH = Path(__file__).parent.parent / "examples" / "old-cloud.json.gz"


def main() -> None:
    # They would win over the sandbox's login.
    for name in [name for name in os.environ if name.startswith("OS_")]:
        del os.environ[name]
    with Sandbox() as sandbox:
        cloud = AgedCloud(sandbox, tell=print)
        flags = ("--config-file", cloud.conf, "--output", PATH)
        print(run(BIN / "capacity-reporter", "capture", *flags, env=cloud.login), end="")
    PATH.chmod(0o644)


if __name__ == "__main__":
    main()
