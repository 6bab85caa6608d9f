"""Logging in to a cluster."""

import errno
import math
import os
import weakref
from dataclasses import replace

import rados

from capacity_reporter.exception import CapacityReporterError, CephError, ConfigurationError
from capacity_reporter.settings import Login
from capacity_reporter_rbd.errors import describe

# The ceph.conf is Cinder's, so its log file and socket are not ours to take. librados's own log
# would also print a malformed key.
_SILENCE = {
    "admin_socket": "",
    "log_file": "",
    "log_to_stderr": "false",
    "err_to_stderr": "false",
}
# `connect(timeout=)` is ignored; these options are the only time limits that librados has.
_TIMEOUTS = ("client_mount_timeout", "rados_mon_op_timeout", "rados_osd_op_timeout")


class Connection:
    """One client that is logged in to a cluster, with time limits and with no log of its own.

    It shuts down when its last user lets go: shutting down under a running call would crash.
    """

    def __init__(self, login: Login, timeout: float) -> None:
        client = _configured_client(login)
        # With no cluster's name, `site1.conf` makes `$cluster` site1. It may have ceph's keyring.
        if not login.cluster_name and not _has_keyring(client):
            usual = _configured_client(replace(login, cluster_name="ceph"))
            client = usual if _has_keyring(usual) else client
        self.client = client
        weakref.finalize(self, client.shutdown).atexit = False
        options = _SILENCE | dict.fromkeys(_TIMEOUTS, str(math.ceil(timeout)))
        if login.keyring:
            options["keyring"] = login.keyring
        for option, value in options.items():
            client.conf_set(option, value)
        try:
            client.connect()
        except rados.Error as error:
            raise _login_error(error.errno, login, client, timeout) from None


def _configured_client(login: Login) -> rados.Rados:
    try:
        if login.ceph_conf:
            # librados says "object not found" for any file that it cannot open.
            with open(login.ceph_conf, "rb"):
                pass
        client = rados.Rados(
            rados_id=login.user, clustername=login.cluster_name, conffile=login.ceph_conf
        )
    except (OSError, rados.Error) as error:
        cause = (
            "it does not parse" if error.errno == errno.EINVAL else os.strerror(error.errno or 0)
        )
        raise ConfigurationError(
            f"cannot read the Ceph configuration ({cause}); give a readable ceph.conf as "
            "rbd_ceph_conf or --ceph-conf"
        ) from None
    try:
        if login.reads_ceph_args:
            client.conf_parse_env()
    except rados.Error:
        raise ConfigurationError("CEPH_ARGS has a value that is not valid; correct it") from None
    return client


def _has_keyring(client: rados.Rados) -> bool:
    return any(os.path.exists(path.strip()) for path in client.conf_get("keyring").split(","))


def _login_error(
    number: int | None, login: Login, client: rados.Rados, timeout: float
) -> CapacityReporterError:
    name = f"client.{login.user or 'admin'}"
    monitors, keyring = client.conf_get("mon_host"), client.conf_get("keyring")
    if number in (errno.EPERM, errno.EACCES):
        return CephError(
            f"the key is wrong, missing or unreadable; compare {keyring} with "
            f"`ceph auth get {name}`"
        )
    if number in (errno.ENOENT, errno.EINVAL, errno.EIO, errno.EOPNOTSUPP):
        if not monitors:
            return ConfigurationError("no monitor is configured; set mon_host in the ceph.conf")
        return CephError(
            f"no usable key in {keyring}, or mon_host does not resolve; save the output of "
            f"`ceph auth get {name}` there"
        )
    return describe(number, name, f"the monitors at {monitors}", timeout)
