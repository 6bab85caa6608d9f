"""Debian 13 with its own Cinder packages, booted under systemd in a container. Needs root.

It shares this host's network, so that it reaches the sandbox's servers on loopback. No unit of a
package starts by itself: a test enables those that it has configured.
"""

import contextlib
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from tools.sandbox.processes import Sandbox, SandboxError, run, wait_until

OPERATOR = "operator1"
_PACKAGES = (
    *("ca-certificates", "dbus", "git", "netbase", "procps", "sudo", "systemd", "systemd-sysv"),
    *("python3-pip", "python3-pymysql", "python3-venv"),
    *("ceph-common", "cinder-api", "cinder-scheduler", "cinder-volume", "python3-rbd"),
)
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
# systemd 257 needs cgroups v2 where this host may mount v1, so it gets a tree of its own.
_BOOT = """
    echo $$ > "$0/cgroup.procs"
    exec unshare --mount --cgroup --pid --kill-child --mount-proc sh -ec '
        umount --recursive --lazy /sys/fs/cgroup
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        exec systemd-nspawn --register=no --keep-unit --boot --link-journal=no "$@"
    ' boot "$@"
"""


def _installed_system(sandbox: Sandbox) -> Path:
    """It takes minutes to make, so it is kept in this Python environment."""
    root = Path(sys.prefix, "debian13")
    if not root.exists():
        unfinished = root.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        options = ("--variant=apt", f"--include={','.join(_PACKAGES)}")
        sandbox.spawn("mmdebstrap", "mmdebstrap", *options, "trixie", unfinished).wait_for_success(
            timeout=1800
        )
        unfinished.rename(root)
    return root


class Machine:
    def __init__(self, sandbox: Sandbox, sockets: Mapping[str, Path]) -> None:
        """`sockets` are the sandbox's own, by the path that each has in the machine."""
        self._root = sandbox.directory("machine") / "root"
        run("cp", "--archive", "--reflink=auto", _installed_system(sandbox), self._root)
        for enabled in self.path("/etc/systemd/system").glob("*.wants"):
            shutil.rmtree(enabled)
        # pip reaches its index as this host does, also behind a private certificate authority.
        for name in ("/etc/hosts", "/etc/resolv.conf", _CERTIFICATES):
            shutil.copyfile(name, self.path(name))
        self.write("/etc/pip.conf", f"[global]\ncert = {_CERTIFICATES}\n")

        mounts = psutil.disk_partitions(all=True)
        cgroups = next(mount.mountpoint for mount in mounts if mount.fstype == "cgroup2")
        self._cgroup = Path(cgroups, sandbox.path.name)
        self._cgroup.mkdir()
        binds = (f"--bind={outside}:{inside}" for inside, outside in sockets.items())
        options = (f"--directory={self._root}", "--resolv-conf=off", "--machine=node1", *binds)
        self._daemon = sandbox.spawn("machine", "sh", "-ec", _BOOT, self._cgroup, *options)
        sandbox.before_exit.callback(self._end)
        self._wait_until_booted()
        self.run(f"useradd --create-home --shell /bin/bash {OPERATOR}")
        self.write(f"/etc/sudoers.d/{OPERATOR}", f"{OPERATOR} ALL=(ALL) NOPASSWD: ALL\n")

    def path(self, inside: str) -> Path:
        return self._root / inside.lstrip("/")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def processes(self) -> list[psutil.Process]:
        return self._daemon.family()

    def run(self, script: str, user: str = "root") -> str:
        """Run it in the user's login shell, and return what it prints. Any failure raises."""
        inside = ("nsenter", "--target", self._init().pid, "--all", "--root", "--wd")
        shell = ("runuser", "--login", user, "--command", f"set -euo pipefail\n{script}")
        return run(*inside, *shell)

    def unit(self, name: str) -> dict[str, str]:
        return dict(line.split("=", 1) for line in self.run(f"systemctl show {name}").splitlines())

    def reboot(self) -> None:
        self.run("systemctl poweroff --no-block")
        wait_until(lambda: not self._daemon.running, "the machine to shut down", 180)
        self._remove_inner_cgroups()
        self._daemon.start()
        self._wait_until_booted()

    def _init(self) -> psutil.Process:
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.name() == "systemd":
                    return process
        raise SandboxError("the machine's systemd is not running")

    def _wait_until_booted(self) -> None:
        def has_booted() -> bool:
            with contextlib.suppress(SandboxError):
                return self.unit("multi-user.target")["ActiveState"] == "active"
            return False

        self._daemon.wait_until(has_booted)

    def _remove_inner_cgroups(self) -> None:
        events = self._cgroup / "cgroup.events"
        wait_until(lambda: "populated 0" in events.read_text(), "the machine's processes to end")
        for inner in sorted(filter(Path.is_dir, self._cgroup.rglob("*")), reverse=True):
            inner.rmdir()
        # A cgroup that hands controllers down can hold no process itself.
        control = self._cgroup / "cgroup.subtree_control"
        for controller in control.read_text().split():
            control.write_text(f"-{controller}")

    def _end(self) -> None:
        self._daemon.kill()
        self._remove_inner_cgroups()
        self._cgroup.rmdir()
