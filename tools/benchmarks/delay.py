"""Runs a command whose round trips to Ceph take longer, on kernels with or without netem.

Ceph tells its clients which address to use, so the command runs in a network namespace of its own.
There, Ceph's loopback ports belong to a relay that holds back each request.
"""

import os
import select
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence

from tools.sandbox.processes import LOOPBACK, run


def run_delayed(command: Sequence[str], ports: Sequence[int], seconds: float) -> str:
    ours, theirs = socket.socketpair()
    inside = [sys.executable, "-m", __name__, str(theirs.fileno()), ",".join(map(str, ports))]
    process = subprocess.Popen(
        ["unshare", "--map-root-user", "--net", *inside, *command],
        pass_fds=[theirs.fileno()],
        stdout=subprocess.PIPE,
        text=True,
    )
    theirs.close()
    _, descriptors, _, _ = socket.recv_fds(ours, 1, len(ports))
    _relay([socket.socket(fileno=descriptor) for descriptor in descriptors], process, seconds)
    return process.communicate()[0]


def _relay(
    listeners: list[socket.socket], process: "subprocess.Popen[str]", seconds: float
) -> None:
    # For each socket: where its bytes go, and for how long they are held.
    routes: dict[socket.socket, tuple[socket.socket, float]] = {}
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    while process.poll() is None:
        wait = max(0, held[0][0] - time.monotonic()) if held else 0.05
        for ready in select.select([*listeners, *routes], [], [], wait)[0]:
            if ready in listeners:
                client, server = ready.accept()[0], socket.create_connection(ready.getsockname())
                routes |= {client: (server, seconds), server: (client, 0)}
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                continue
            target, delay = routes[ready]
            try:
                if not (data := ready.recv(2**20)):
                    del routes[ready]
                elif delay:
                    held.append((time.monotonic() + delay, target, data))
                else:
                    target.sendall(data)
            except ConnectionError:
                del routes[ready]
        while held and held[0][0] <= time.monotonic():
            _, target, data = held.popleft()
            target.sendall(data)


if __name__ == "__main__":
    run("ip", "link", "set", "lo", "up")
    inner = [socket.create_server((LOOPBACK, int(port))) for port in sys.argv[2].split(",")]
    socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [s.fileno() for s in inner])
    os.execv(sys.argv[3], sys.argv[3:])
