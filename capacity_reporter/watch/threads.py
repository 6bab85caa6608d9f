"""A few threads for many jobs, and more only while some are stuck.

No executor would do: with a fixed number of threads, pools that hang would soon hold them all.
"""

import threading
import time
from collections import deque
from collections.abc import Callable

_BUSY_THREADS = 4
_STUCK_SECONDS = 0.5

# Does one step, and says whether there is more to do.
Task = Callable[[], bool]


class Threads:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Task] = deque()
        # For each thread, when its step began.
        self._steps: dict[object, float] = {}

    def submit(self, task: Task, may_hang: bool = False) -> None:
        """Tasks take turns, a step at a time. One that `may_hang` gets a thread of its own."""
        if may_hang:
            threading.Thread(target=_finish, args=[task], daemon=True).start()
            return
        with self._lock:
            self._waiting.append(task)
        self.relieve()

    def relieve(self) -> None:
        """Start the threads that the waiting tasks may have. Call this now and then."""
        with self._lock:
            count = min(len(self._waiting), self._allowed() - len(self._steps))
            tokens = [object() for _ in range(count)]
            self._steps |= dict.fromkeys(tokens, time.monotonic())
        for token in tokens:
            threading.Thread(target=self._work, args=[token], daemon=True).start()

    def _allowed(self) -> int:
        # When one pool hangs, more usually do, so each stuck thread makes way for three others.
        stuck_if_before = time.monotonic() - _STUCK_SECONDS
        return _BUSY_THREADS + 4 * sum(at < stuck_if_before for at in self._steps.values())

    def _work(self, token: object) -> None:
        unfinished: Task | None = None
        while True:
            with self._lock:
                self._steps[token] = time.monotonic()
                if unfinished:
                    self._waiting.append(unfinished)
                if not self._waiting or len(self._steps) > self._allowed():
                    del self._steps[token]
                    return
                task = self._waiting.popleft()
            unfinished = task if task() else None


def _finish(task: Task) -> None:
    while task():
        pass
