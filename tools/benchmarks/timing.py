"""One process's time and memory."""

import subprocess

from tools.sandbox.processes import SandboxError

_MEMORY_CAP = 8 * 2**30


def timed(*command: object) -> tuple[float, float]:
    """Its seconds, and its peak MB."""
    limited = ("prlimit", f"--as={_MEMORY_CAP}", "/usr/bin/time", "--format=%e %M")
    done = subprocess.run(
        [*limited, *map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    if done.returncode:
        raise SandboxError(f"{command} failed: {done.stderr.decode()}")
    seconds, kib = done.stderr.split()[-2:]
    return float(seconds), int(kib) * 1024 / 1e6
