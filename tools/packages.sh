# Sourced by the other tools: installing system packages.

fail() {
    echo "$1" >&2
    exit 2
}

command -v apt-get > /dev/null ||
    fail "This needs apt, to install Ceph, RabbitMQ and MariaDB. Run it on Debian 12 or 13, in a \
virtual machine or a container if need be."
system=$(source "${OS_RELEASE:-/etc/os-release}" && echo "${ID:-unknown} ${VERSION_ID:-}")
[[ $system == 'debian 1'[23] ]] || echo "This is untested on $system; trying as on Debian." >&2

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
                libvirt-daemon)
                    systemctl disable libvirtd libvirt-guests virtlogd &> /dev/null || true ;;
            esac
        done
    ' install "${missing[@]}"
}
