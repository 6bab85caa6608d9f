"""Link Debian's `rados` and `rbd` modules into the running virtual environment.

Only those two: with all of the system's packages in view, Debian's pyOpenSSL breaks under the
newer `cryptography` that pip installs.
"""

import sysconfig
from pathlib import Path

for module in ("rados", "rbd"):
    built = Path("/usr/lib/python3/dist-packages", module + sysconfig.get_config_var("EXT_SUFFIX"))
    link = Path(sysconfig.get_path("platlib"), built.name)
    link.unlink(missing_ok=True)
    link.symlink_to(built.resolve(strict=True))
