"""The options with which a printed command reaches the cloud that was read."""

import os
from collections.abc import Iterator

from capacity_reporter.reading.access import Access
from capacity_reporter.settings import Login
from capacity_reporter.survey.value import Addresses, Survey
from capacity_reporter.watch.details import Sessions


def addresses(survey: Survey, access: Access, sessions: Sessions) -> Addresses:
    cloud = access.os_cloud or os.environ.get("OS_CLOUD")
    return Addresses(
        {fsid: tuple(_rbd_options(sessions(fsid)[0].login)) for fsid in survey.reports},
        (f"--os-cloud={cloud}",) if cloud else (),
        tuple(_our_options(access)),
        tuple(f"--host-config={host}={os.path.abspath(at)}" for host, at in access.host_configs),
    )


def _our_options(access: Access) -> Iterator[str]:
    given = [each.partition("=")[::2] for each in access.config if not access.is_config_default]
    for flag, path in (*given, ("--ceph-conf", access.ceph_conf), ("--keyring", access.keyring)):
        if path:
            yield f"{flag}={os.path.abspath(os.path.expanduser(path))}"
    if access.user:
        yield f"--id={access.user}"


def _rbd_options(login: Login) -> Iterator[str]:
    """Not the user, since our key may only read."""
    if conf := login.ceph_conf or os.environ.get("CEPH_CONF"):
        yield f"--conf={os.path.abspath(conf)}"
    if not conf or login.cluster_name not in ("", "ceph"):
        yield f"--cluster={login.cluster_name or 'ceph'}"
