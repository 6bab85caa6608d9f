"""librados's errors, as lines that name a cause and a remedy."""

import contextlib
import errno
import os
from collections.abc import Iterator

import rados
import rbd

from capacity_reporter.exception import AccessDenied, CephError


class SessionLost(CephError):
    """Only a new connection can help."""


class NoReply(CephError):
    """A request timed out."""


@contextlib.contextmanager
def translated(client_name: str, daemon: str, timeout: float) -> Iterator[None]:
    try:
        yield
    except (rados.Error, rbd.Error) as error:
        raise describe(getattr(error, "errno", None), client_name, daemon, timeout) from None


def describe(number: int | None, client_name: str, daemon: str, timeout: float) -> CephError:
    if number == errno.ETIMEDOUT:
        return NoReply(
            f"no answer from {daemon} in {timeout:g} s; check that it is running and can be "
            "reached, with `ceph health detail`"
        )
    if number in (errno.EPERM, errno.EACCES):
        return AccessDenied(
            f"{client_name} may not read it; use a key with mon 'profile rbd' and "
            "osd 'profile rbd-read-only' (ceph_user in [capacity_reporter], or --id)"
        )
    if number in (errno.ESHUTDOWN, errno.EBADF):
        return SessionLost(
            f"Ceph ended the session of {client_name}; if this lasts, see `ceph osd blocklist ls`"
        )
    cause = os.strerror(number) if number else "an unknown error"
    return CephError(f"a request to {daemon} failed ({cause}); look at `ceph health detail`")
