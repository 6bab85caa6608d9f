"""Running the programs that expect to own their host, without letting them touch this one."""

import sys
from pathlib import Path

from tools.sandbox.cloud import BIN, Options
from tools.sandbox.processes import LOOPBACK, Command

# Process 1 must reap the orphans, or each of libvirt's probes of QEMU takes 40 s. A shell does.
_ENTER = """
root=$1 name=$2
shift 2
hostname "$name"
mount -n -t overlay -o "lowerdir=$root/etc:/etc" overlay /etc
for directory in etc/ceph etc/libvirt run var/cache var/lib var/log; do
    mount -n --bind "$root/$directory" "/$directory"
done
"$@" &
wait $!
"""
_DIRECTORIES = ("etc/ceph", "etc/libvirt", "run", "var/cache", "var/lib", "var/log")
_ETC = {
    # libvirt insists on this user, though QEMU runs as root.
    "passwd": "root:x:0:0::/run:/bin/sh\nlibvirt-qemu:x:0:0::/run:/bin/sh\n",
    "group": "root:x:0:\nlibvirt-qemu:x:0:\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
# Before each attachment, os-brick probes the host for every transport that it knows: it runs their
# tools as root, writes to /etc/nvme, and calls a fixed port. RBD uses none of what that finds.
_WITH_RBD_ALONE = """
import importlib, sys
del sys.argv[0]
program = importlib.import_module(sys.argv[0].replace("-", ".cmd."))
from os_brick.initiator import connector
connector.unix_connector_list[:] = ["os_brick.initiator.connectors.base.BaseLinuxConnector"]
sys.exit(program.main())
"""
# We are root, so it needs no sudo.
PRIVSEP: Options = {"helper_command": BIN / "privsep-helper"}


class Host:
    """A host name, and an /etc, /run and /var, that only the programs run through it see.

    All that they fork ends with them. It needs root, since libvirt cannot set QEMU's groups
    in a user namespace.
    """

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name = root, name
        for directory in _DIRECTORIES:
            (root / directory).mkdir(parents=True)
        for file, text in {**_ETC, "hosts": f"{LOOPBACK} {name} localhost\n"}.items():
            (root / "etc" / file).write_text(text)

    def command(self, *words: object) -> Command:
        namespaces = ("--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
        enter = ("sh", "-ec", _ENTER, "host", self.root, self.name)
        return ("unshare", *namespaces, *enter, *words)

    def service(self, name: str) -> Command:
        """A service of Nova or Cinder that attaches volumes, such as `cinder-backup`."""
        return self.command(sys.executable, "-c", _WITH_RBD_ALONE, name)
