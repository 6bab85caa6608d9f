# Sourced by the other tools: installs what the sandbox needs on Debian 12, and defines `tox`.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# install_packages NAME...: only those that are missing, and without starting any as a service.
install_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *' installed' ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing Debian packages: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" bash -euo pipefail -c '
        policy=/usr/sbin/policy-rc.d
        if [[ ! -e $policy ]]; then
            trap "rm -f $policy" EXIT
            printf "#!/bin/sh\nexit 101\n" > $policy
            chmod +x $policy
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" > /dev/null
        # Nor at the next boot: the sandbox runs its own copies, on loopback.
        for package in "$@"; do
            case $package in
                mariadb-server | prometheus | rabbitmq-server)
                    systemctl disable "${package/mariadb-server/mariadb}" &> /dev/null || true ;;
            esac
        done
    ' install "${missing[@]}"
}

install_packages ceph-common ceph-mgr ceph-mon ceph-osd gcc mariadb-server python3-dev \
    python3-rados python3-rbd python3-venv qemu-utils rabbitmq-server

if [[ ! -x .tools-venv/bin/tox ]]; then
    echo "Installing tox into .tools-venv"
    # The system's Python, since Ceph's bindings are built for it.
    /usr/bin/python3 -m venv .tools-venv
    .tools-venv/bin/pip install --quiet 'tox>=4'
fi

tox() { .tools-venv/bin/tox "$@"; }
