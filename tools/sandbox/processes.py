"""A private directory, and the processes that live and die with it."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
Command = Sequence[object]
_PID_FILE = "processes.json"
_ports_given: set[int] = set()


class SandboxError(Exception):
    """A server did not start, or a command failed."""


def free_port() -> int:
    while True:
        with socket.create_server((LOOPBACK, 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {timeout:g} s in vain for {what}")
        time.sleep(0.2)
    return result


def run(*command: object, env: Mapping[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    with subprocess.Popen(
        words,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # Ctrl-C would otherwise end a script alone, and leave its children writing.
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=300)
        except BaseException:
            _kill_family(process.pid)
            raise
    if process.returncode:
        raise SandboxError(f"{' '.join(words)} exited {process.returncode}: {errors[-2000:]}")
    return output


def in_turn(*commands: Command) -> Command:
    """One command that runs each of these while they succeed, and becomes the last."""
    *first, last = (shlex.join(map(str, command)) for command in commands)
    return ("sh", "-c", " && ".join([*first, f"exec {last}"]))


def _family(pid: int) -> list[psutil.Process]:
    try:
        head = psutil.Process(pid)
        return [head, *head.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _signal_family(pid: int, number: signal.Signals) -> list[psutil.Process]:
    family = _family(pid)
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(number)
    return family


def _is_gone(process: psutil.Process) -> bool:
    try:
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def _kill_family(pid: int) -> None:
    # Frozen first, or a parent could replace a worker between the listing and the kill.
    _signal_family(pid, signal.SIGSTOP)
    family = _signal_family(pid, signal.SIGKILL)
    wait_until(lambda: all(map(_is_gone, family)), f"process {pid} to end")


class Daemon:
    """One server process and its children."""

    def __init__(self, command: list[str], env: Mapping[str, str], log: Path) -> None:
        self._command, self._env, self.log = command, env, log
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command,
                env={**os.environ, **self._env},
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def family(self) -> list[psutil.Process]:
        return _family(self.process.pid)

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def complaints(self, levels: str = "WARNING|ERROR|CRITICAL") -> str:
        """The warnings and errors in an oslo.log output."""
        return "\n".join(re.findall(rf"^\S+ \S+ \d+ ((?:{levels}) .*)", self.output(), re.M))

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        with contextlib.suppress(SandboxError):
            wait_until(lambda: not self.running or ready(), self.log.stem, timeout)
            if self.running:
                return
        raise SandboxError(f"{self.log.stem} did not come up:\n{self.output()[-3000:]}")

    def wait_for_success(self, timeout: float = 300) -> None:
        """For a job that was spawned to run beside others, and ends by itself."""
        wait_until(lambda: not self.running, self.log.stem, timeout)
        if self.process.returncode:
            raise SandboxError(f"{self.log.stem} failed:\n{self.output()[-3000:]}")

    def kill(self) -> None:
        if self.running:
            _kill_family(self.process.pid)
            self.process.wait()

    def terminate(self) -> None:
        """A clean stop, as systemd makes it. A server then tidies up, which a kill hides."""
        family = self.family()
        self.process.terminate()
        wait_until(lambda: all(map(_is_gone, family)), f"{self.log.stem} to stop", 120)
        self.process.wait()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        _signal_family(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_family(self.process.pid, signal.SIGCONT)

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.kill()
        try:
            yield
        finally:
            self.start()


class Sandbox:
    """Leaving the `with` block ends every process and removes the directory.

    A `detachable` sandbox can outlive this program: see `detach` and `stop_detached`.
    """

    def __init__(self, detachable: bool = False) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="capacity-sandbox-"))
        self._daemons: list[Daemon] = []
        self._detached = False
        # For every process that is spawned from now on.
        self.env: dict[str, str] = {}
        # For clients, which would otherwise go on knocking at ports that are no longer ours.
        self.before_exit = contextlib.ExitStack()
        # The kernel ends the servers if this program is killed before it can. It does so when
        # the spawning thread ends, so spawn from the main thread.
        self._prefix = [] if detachable else ["setpriv", "--pdeathsig", "KILL"]

    def __enter__(self) -> "Sandbox":
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._detached:
            return
        previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            self.before_exit.close()
            for daemon in reversed(self._daemons):
                daemon.kill()
            shutil.rmtree(self.path)
        finally:
            signal.signal(signal.SIGINT, previous)

    def directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.path))

    def spawn(self, name: str, *command: object, env: Mapping[str, str] | None = None) -> Daemon:
        log = self.path / f"{name}-{len(self._daemons)}.log"
        daemon = Daemon([*self._prefix, *map(str, command)], {**self.env, **(env or {})}, log)
        self._daemons.append(daemon)
        return daemon

    def processes(self) -> list[psutil.Process]:
        return [member for daemon in self._daemons if daemon.running for member in daemon.family()]

    def memory_bytes(self) -> int:
        """Of all its processes, with each page that they share counted once."""
        total = 0
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total

    def errors(self) -> dict[str, str]:
        """What each OpenStack service that had an error logged of it, by the log's name."""
        logged = {daemon.log.name: daemon.complaints("ERROR|CRITICAL") for daemon in self._daemons}
        return {name: text for name, text in logged.items() if text}

    def detach(self) -> None:
        heads = [daemon.family()[0] for daemon in self._daemons if daemon.running]
        (self.path / _PID_FILE).write_text(json.dumps([(p.pid, p.create_time()) for p in heads]))
        self._detached = True


def stop_detached(path: Path) -> None:
    if not (path / _PID_FILE).is_file():
        raise SandboxError(f"{path} holds no kept stack; give the directory that --keep printed")
    for pid, started in reversed(json.loads((path / _PID_FILE).read_text())):
        # The start time tells our process from a later one with the same id.
        if any(abs(head.create_time() - started) < 2 for head in _family(pid)[:1]):
            _kill_family(pid)
    shutil.rmtree(path)
