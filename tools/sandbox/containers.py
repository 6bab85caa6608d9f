"""A private podman, with an image that is laid out as kolla's cinder-volume. Needs root.

Containers share this host's network, so that they reach the sandbox's servers on loopback.
"""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from tools.sandbox.processes import Sandbox, run

BASE = "localhost/cinder-volume:sandbox"
_PACKAGES = (
    *("ca-certificates", "ceph-common", "curl", "dumb-init", "netbase", "sudo"),
    *("python3-rados", "python3-rbd", "python3-venv"),
)
_CERTIFICATES = "etc/ssl/certs/ca-certificates.crt"
_VENV = "/var/lib/kolla/venv"
# By their places in the package `kolla`.
_KOLLA_FILES = {
    "base/start.sh": "usr/local/bin/kolla_start",
    "base/set_configs.py": "usr/local/bin/kolla_set_configs",
    "base/copy_cacerts.sh": "usr/local/bin/kolla_copy_cacerts",
    "base/install_projects.sh": "usr/local/bin/kolla_install_projects",
    "base/healthcheck_curl": "usr/local/bin/healthcheck_curl",
    "cinder/cinder-base/extend_start.sh": "usr/local/bin/kolla_extend_start",
    "cinder/cinder-volume/extend_start.sh": "usr/local/bin/kolla_cinder_extend_start",
    "base/sudoers": "etc/sudoers",
    "cinder/cinder-volume/cinder_sudoers": "etc/sudoers.d/kolla_cinder_volume_sudoers",
}
_SET_UP = f"""
    groupadd --gid 42400 kolla
    groupadd --gid 42407 cinder
    useradd --uid 42407 --gid 42407 --groups kolla --create-home --home /var/lib/cinder cinder
    install -d -g kolla -m 2775 /var/log/kolla
    mkdir -p /etc/cinder /etc/iscsi
    python3 -m venv --system-site-packages {_VENV}
    {_VENV}/bin/pip install --quiet --no-cache-dir cinder=={version("cinder")} pymysql
"""
# crun, systemd's cgroups and overlay mounts each fail in some containers and virtual machines.
_CONTAINERS_CONF = """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "host"
log_driver = "k8s-file"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "{path}/tmp"
[network]
network_config_dir = "{path}/networks"
"""
_STORAGE_CONF = '[storage]\ndriver = "vfs"\ngraphroot = "{path}/images"\nrunroot = "{path}/run"\n'


def _base_system(sandbox: Sandbox) -> Path:
    """It takes minutes to make, so it is kept in this Python environment."""
    archive = Path(sys.prefix, "kolla-base.tar")
    if archive.exists():
        return archive
    root = sandbox.directory("base")
    root.chmod(0o755)
    options = ("--variant=apt", f"--include={','.join(_PACKAGES)}", "bookworm", root)
    sandbox.spawn("mmdebstrap", "mmdebstrap", *options).wait_for_success(timeout=1800)
    # pip reaches its index as this host does, also behind a private certificate authority.
    for name in ("etc/hosts", "etc/resolv.conf"):
        shutil.copyfile(f"/{name}", root / name)
    shutil.copyfile(f"/{_CERTIFICATES}", root / "etc/pip-certificates.crt")
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/pip-certificates.crt\n")
    for source, name in _KOLLA_FILES.items():
        shutil.copyfile(Path(sys.prefix, "share/kolla/docker", source), root / name)
        (root / name).chmod(0o440 if "sudoers" in name else 0o755)
    inside = ("chroot", root, "env", "--ignore-environment", "PATH=/usr/bin:/usr/sbin")
    sandbox.spawn("pip", *inside, "sh", "-ec", _SET_UP).wait_for_success(timeout=1800)
    run("tar", "--create", "--file", unfinished := archive.with_suffix(".part"), "-C", root, ".")
    shutil.rmtree(root)
    return unfinished.rename(archive)


class Podman:
    def __init__(self, sandbox: Sandbox) -> None:
        path = sandbox.directory("podman")
        (path / "containers.conf").write_text(_CONTAINERS_CONF.format(path=path))
        (path / "storage.conf").write_text(_STORAGE_CONF.format(path=path))
        # With these, any `podman` is this one.
        self.env = {
            "CONTAINERS_CONF": str(path / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(path / "storage.conf"),
        }
        sandbox.before_exit.callback(self.remove_containers)
        settings = (
            f"ENV PATH={_VENV}/bin:/usr/local/bin:/usr/sbin:/usr/bin",
            'ENTRYPOINT ["dumb-init", "--single-child", "--"]',
            'CMD ["kolla_start"]',
            "USER cinder",
        )
        self("import", *(f"--change={each}" for each in settings), _base_system(sandbox), BASE)

    def __call__(self, *words: object) -> str:
        return run("podman", *words, env=self.env)

    def log_of(self, container: str) -> str:
        return run("sh", "-c", 'podman logs "$0" 2>&1', container, env=self.env)

    def remove_containers(self) -> None:
        self("pod", "rm", "--all", "--force", "--time=0")
        self("rm", "--all", "--force", "--time=0")
