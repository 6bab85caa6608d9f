"""Which headers to read again. A resize changes nothing else, so only that finds one."""

import itertools
from collections import deque

from capacity_reporter.watch.images import ImageTable

# Cinder often clones an image and then grows it, so a young image is read again after 1, 2, 4, ...
# seconds, up to this many.
_LAST_REREAD_DELAY = 16
# In a bulk import the rest are left to the sweep.
_MAX_YOUNG = 1000
_END = chr(0x10FFFF)


class Sweep:
    """Goes round all images in the order of their keys."""

    def __init__(self, table: ImageTable, started_at: float) -> None:
        self._table = table
        self._position = (0, "")
        # The round and the key at which each past step will have been done again, and its time.
        self._steps = deque([((0, _END), started_at)])

    @property
    def oldest_read_at(self) -> float:
        return self._steps[0][1]

    def next_keys(self, count: int) -> list[str]:
        """Return the next keys to read, which are fewer than `count` at the end of a round."""
        return list(itertools.islice(self._table.keys_after(self._position[1]), count))

    def note_read(self, keys: list[str], now: float) -> None:
        round_, last = self._position[0], keys[-1] if keys else _END
        is_last = next(self._table.keys_after(last), None) is None
        self._steps.append(((round_ + 1, _END if is_last else last), now))
        self._position = (round_ + 1, "") if is_last else (round_, last)
        while self._steps[0][0] <= self._position:
            self._steps.popleft()


class YoungImages:
    """Says when to read each new image again, at delays that double."""

    def __init__(self) -> None:
        # For each key: when to read it next, and the delay that led there. The oldest is first.
        self._due: dict[str, tuple[float, float]] = {}

    def __len__(self) -> int:
        return len(self._due)

    def add(self, key: str, due_at: float) -> None:
        self._due[key] = (due_at, 1)
        if len(self._due) > _MAX_YOUNG:
            del self._due[next(iter(self._due))]

    def discard(self, key: str) -> None:
        self._due.pop(key, None)

    def due(self, now: float, most: int | None) -> list[str]:
        """Return at most that many of the keys that are due, the longest waiting first."""
        return [key for _, key in sorted((at, k) for k, (at, _) in self._due.items() if at <= now)][
            :most
        ]

    def note_read(self, key: str, now: float) -> None:
        if key in self._due:
            if (delay := self._due[key][1] * 2) > _LAST_REREAD_DELAY:
                del self._due[key]
            else:
                self._due[key] = (now + delay, delay)
