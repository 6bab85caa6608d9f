"""A login that lasts: it is made again when Ceph ends it, and when its files change."""

import contextlib
import os
import time
from collections.abc import Iterator

import rados

from capacity_reporter.exception import CapacityReporterError, CephError
from capacity_reporter.settings import Login
from capacity_reporter_rbd.connection import Connection
from capacity_reporter_rbd.errors import NoReply, SessionLost, translated

_LOOK_INTERVAL = 2
_RETRY_INTERVAL = 10
# A pool's check waits for the probe, and must go on while the monitors are down.
_PROBE_TIMEOUT = 1


class LastingLogin:
    """Keeps one client logged in to a cluster, through a change of its key or its ceph.conf.

    librados keeps the key that it started with, and needs it again when a daemon restarts.

    The old connection stays in use until a new one works: OSDs go on answering it while the
    monitors are down, or while the keyring is wrong.
    """

    def __init__(self, login: Login, timeout: float) -> None:
        self._login, self._timeout = login, timeout
        self.name = f"client.{login.user or 'admin'}"
        connection = Connection(login, timeout)
        self._connection: Connection | None = connection
        self.fsid: str = connection.client.get_fsid()
        keys = (connection.client.conf_get(option) or "" for option in ("keyring", "keyfile"))
        self._paths = [login.ceph_conf, *",".join(keys).split(",")]
        self._stamps = self._read_stamps()
        self._next_look_at = 0.0
        self._is_in_doubt = False
        self._refusal: CapacityReporterError | None = None

    @contextlib.contextmanager
    def client(self, daemon: str, may_wait: bool = False) -> Iterator[rados.Rados]:
        """Lend the client for requests to `daemon`, and translate the errors that they raise.

        A monitor that refuses an outdated key gives no answer, just like one that is down, and only
        a new login tells which it is. So after a monitor's request has timed out, the next caller
        with `may_wait` logs in again first. Other callers do so only if the files have changed or
        the session was lost: a login waits for the monitors, and the OSDs can be read without them.
        """
        connection = self._connection = self._connection or self._log_in()
        has_doubt = may_wait and self._is_in_doubt
        if has_doubt or time.monotonic() >= self._next_look_at:
            self._renew(force=has_doubt)
            connection = self._connection or connection
        try:
            with translated(self.name, daemon, self._timeout):
                yield connection.client
        except SessionLost:
            if self._connection is connection:
                self._connection = None
            raise
        except NoReply:
            # A daemon that refuses an outdated key looks just like one that is down.
            self._is_in_doubt |= may_wait or bool(self._refusal)
            if self._refusal:
                raise type(self._refusal)(*self._refusal.args) from None
            raise

    def new_instance_id(self) -> int:
        """That of a client that logs in now."""
        connection = Connection(self._login, min(self._timeout, _PROBE_TIMEOUT))
        return int(connection.client.get_instance_id())

    def _renew(self, force: bool) -> None:
        self._next_look_at = time.monotonic() + _LOOK_INTERVAL
        stamps = self._read_stamps()
        if stamps == self._stamps and not force:
            return
        self._next_look_at += self._timeout + _RETRY_INTERVAL
        self._is_in_doubt, self._refusal = False, None
        try:
            self._connection, self._stamps = self._log_in(), stamps
        except NoReply:
            pass
        except CapacityReporterError as error:
            self._refusal = type(error)(*error.args)
            # These files are tried again only if the old connection fails too.
            self._stamps, self._next_look_at = stamps, time.monotonic() + _LOOK_INTERVAL

    def _log_in(self) -> Connection:
        connection = Connection(self._login, self._timeout)
        if connection.client.get_fsid() != self.fsid:
            raise CephError("its ceph.conf now leads to another cluster; restart the reporter")
        return connection

    def _read_stamps(self) -> list[tuple[int, int, int] | None]:
        return [_stamp(path.strip()) for path in self._paths]


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
