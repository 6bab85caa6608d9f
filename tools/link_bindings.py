"""Link the system's `rados` and `rbd` modules, or those named, into the running environment.

Only those: with all of the system's packages in view, Debian's pyOpenSSL breaks under the newer
`cryptography` that pip installs.
"""

import subprocess
import sys
import sysconfig
from pathlib import Path

if sys.prefix == sys.base_prefix:
    sys.exit("run this with a virtual environment's python")
names = sys.argv[1:] or ["rados", "rbd"]
where = "import sys; print(*(__import__(name).__file__ for name in sys.argv[1:]), sep='\\n')"
command = ["/usr/bin/python3", "-I", "-c", where, *names]
found = subprocess.run(command, capture_output=True, text=True)
if found.returncode:
    sys.exit(f"the system's Python lacks one of {', '.join(names)}; tools/test installs them")
for module in map(Path, found.stdout.splitlines()):
    link = Path(sysconfig.get_path("platlib"), module.name)
    link.unlink(missing_ok=True)
    link.symlink_to(module)
