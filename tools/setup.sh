# Sourced by the other tools: installs what the sandbox needs, and defines `tox`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/packages.sh

install_packages ceph-common ceph-mgr ceph-mon ceph-osd gcc git mariadb-server openssl \
    python3-dev python3-rados python3-rbd python3-venv qemu-utils rabbitmq-server

# Only for the tox environments `aged`, `tempest` and `example`, and `tools/demo --aged`.
install_hypervisor() {
    ((EUID == 0)) || fail "The cloud with Nova needs root, for libvirt's private mounts. Use sudo."
    install_packages hostname libvirt-daemon libvirt-daemon-driver-qemu mount ovmf \
        python3-libvirt qemu-block-extra qemu-system-x86
    # Debian 12 has this driver in libvirt-daemon.
    [[ $system == 'debian 12' ]] || install_packages libvirt-daemon-driver-secret
}

# Only for the tox environment `deploy`.
install_container_tools() {
    ((EUID == 0)) || fail "The deployment's tests need root, to boot a container. Use sudo."
    install_packages debian-archive-keyring mmdebstrap mount systemd-container
}

# Only for the tox environment `containers`.
install_podman() {
    ((EUID == 0)) || fail "The containers' tests need root, to build their base. Use sudo."
    install_packages catatonit debian-archive-keyring mmdebstrap podman runc sudo
}

if [[ ! -x .tools-venv/bin/tox ]]; then
    echo "Installing tox into .tools-venv"
    # The system's Python, since Ceph's bindings are built for it.
    /usr/bin/python3 -m venv .tools-venv
    .tools-venv/bin/pip install --quiet 'tox>=4'
fi

tox() { .tools-venv/bin/tox "$@"; }
