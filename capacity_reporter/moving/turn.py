"""Taking turns with the other runs of `rebalance --apply` on this host."""

import contextlib
import errno
import socket
import time
from collections.abc import Iterator

from capacity_reporter.exception import NotYet

# An abstract socket, which needs no directory that all users may write to, and ends with its
# process. It is only bound, so nothing can connect to it.
_NAME = "\0capacity-reporter-rebalance"
_WAIT_SECONDS = 30


@contextlib.contextmanager
def turn() -> Iterator[None]:
    """Held from the check until Cinder has the request, so that the next check sees that move."""
    deadline = time.monotonic() + _WAIT_SECONDS
    with socket.socket(socket.AF_UNIX) as lock:
        while not _take(lock):
            if time.monotonic() > deadline:
                raise NotYet("Another run on this host is checking a move, and has not finished.")
            time.sleep(0.05)
        yield


def _take(lock: socket.socket) -> bool:
    try:
        lock.bind(_NAME)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True
