"""A compute host: libvirt with software QEMU, and nova-compute."""

import base64
import uuid
from pathlib import Path
from typing import Any

import libvirt

from tools.sandbox.cloud import Sections, write_conf
from tools.sandbox.openstack.isolation import Host
from tools.sandbox.openstack.shared import Shared

_LIBVIRTD_CONF = """\
unix_sock_dir = "{sockets}"
auth_unix_ro = "none"
auth_unix_rw = "none"
host_uuid = "{host_uuid}"
log_outputs = "3:stderr"
"""
_QEMU_CONF = """\
user = "root"
group = "root"
stdio_handler = "file"
security_driver = "none"
dynamic_ownership = 0
remember_owner = 0
cgroup_controllers = []
namespaces = []
hugetlbfs_mount = []
"""
_SECRET = "<secret><uuid>{uuid}</uuid><usage type='ceph'><name>cinder</name></usage></secret>"
# The others would look at this host's firewall, networks and devices.
_DRIVERS = ("qemu", "secret")
_SERVICE_IS_UP = "Join ServiceGroup membership"

# It would print each error that it also raises.
libvirt.registerErrorHandler(lambda *_: None, None)


class ComputeHost:
    """libvirt starts in the background. The guests outlive `service`, which is nova-compute."""

    def __init__(self, shared: Shared, name: str) -> None:
        self._shared, self.name = shared, name
        self._host = Host(shared.sandbox.directory(name), name)
        root = self._host.root
        self.logs = root / "var/log/libvirt/qemu"
        self._socket = root / "libvirt-sock"
        self.uri = f"qemu+unix:///system?socket={self._socket}"
        conf = root / "etc/libvirt/libvirtd.conf"
        conf.write_text(_LIBVIRTD_CONF.format(sockets=root, host_uuid=uuid.uuid4()))
        (root / "etc/libvirt/qemu.conf").write_text(_QEMU_CONF)
        (drivers := root / "drivers").mkdir()
        for driver in _DRIVERS:
            [module] = Path("/usr/lib").glob(f"*/libvirt/connection-driver/*_driver_{driver}.so")
            (drivers / module.name).symlink_to(module)
        command = self._host.command("/usr/sbin/libvirtd", "-f", conf)
        env = {"LIBVIRT_DRIVER_DIR": str(drivers)}
        self._libvirtd = shared.sandbox.spawn("libvirtd", *command, env=env)

    def start(self, nova_conf: Path) -> None:
        sandbox, ceph, root = self._shared.sandbox, self._shared.ceph, self._host.root
        self._libvirtd.wait_until(self._socket.exists)
        self.libvirt: Any = libvirt.open(self.uri)
        sandbox.before_exit.callback(self.libvirt.close)
        key = ceph.command("auth get-key", entity="client.cinder")["key"]
        secret = self.libvirt.secretDefineXML(_SECRET.format(uuid=ceph.fsid))
        secret.setValue(base64.b64decode(key))
        (root / "instances").mkdir()
        own: Sections = {
            "DEFAULT": {
                "host": self.name,
                "state_path": root,
                # The only word that it has begun to take requests is at this level.
                "default_log_levels": "nova.service=DEBUG",
            },
            "libvirt": {"connection_uri": self.uri},
        }
        files = ("--config-file", nova_conf, "--config-file", write_conf(root / "nova.conf", own))
        command = self._host.service("nova-compute")
        self.service = sandbox.spawn("nova-compute", *command, *files)

    def wait_until_ready(self, starts: int = 1) -> None:
        self.service.wait_until(lambda: self.service.output().count(_SERVICE_IS_UP) == starts)

    def restart(self) -> None:
        """Kill nova-compute if it runs, and start it again."""
        self.service.kill()
        before = self.service.output().count(_SERVICE_IS_UP)
        self.service.start()
        self.wait_until_ready(before + 1)
