"""Link the system's `rados` and `rbd` modules into the running virtual environment.

Only those two: with all of the system's packages in view, Debian's pyOpenSSL breaks under the
newer `cryptography` that pip installs.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

where = "import rados, rbd; print(rados.__file__); print(rbd.__file__)"
found = subprocess.run(["/usr/bin/python3", "-I", "-c", where], capture_output=True, text=True)
if found.returncode or sys.prefix == sys.base_prefix:
    sys.exit(
        "install python3-rados and python3-rbd, and run this with a virtual environment's python"
    )
for module in map(Path, found.stdout.splitlines()):
    link = Path(sysconfig.get_path("platlib"), module.name)
    link.unlink(missing_ok=True)
    link.symlink_to(module)
