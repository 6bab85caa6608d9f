"""Asynchronous omap reads, with the care that the bindings need."""

import errno
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import rados

# An OSD returns no more than this by default, however many are asked for.
PAGE_SIZE = 1024
_SPARE_KEYS = 24

# The operation, its iterator and its completion, which must all live until the read has ended.
_Read = tuple[Any, Any, Any]
Values = dict[str, bytes]


class Keys(NamedTuple):
    """Those after one key, up to and with another."""

    after: str = ""
    until: str | None = None
    expected: int = PAGE_SIZE

    def holds(self, key: str) -> bool:
        return self.after < key and (self.until is None or key <= self.until)


_ALL_KEYS = Keys()


def _finish(read: _Read) -> Values | int:
    """The values, or a positive errno."""
    operation, values, completion = read
    completion.wait_for_complete()
    # Iterating over the result of a read that timed out crashes the interpreter.
    status: int = completion.get_return_value()
    try:
        return -status if status < 0 else dict(values)
    finally:
        operation.release()


def _abandon(reads: Iterable[_Read]) -> None:
    for operation, _, completion in reads:
        completion.wait_for_complete()
        operation.release()


def error_for(number: int) -> Exception:
    error: Exception = rados.OSError(os.strerror(number), errno=number)
    return error


def read_keys(
    ioctx: Any, objects: Iterable[str], keys: tuple[str, ...], reads_in_flight: int
) -> Generator[Values | int, None, None]:
    """The same keys of many objects, in order: each object's values, or a positive errno."""
    in_flight: deque[_Read] = deque()
    try:
        for name in objects:
            if len(in_flight) >= reads_in_flight:
                yield _finish(in_flight.popleft())
            operation = ioctx.create_read_op()
            values, _ = ioctx.get_omap_vals_by_keys(operation, keys)
            in_flight.append((operation, values, ioctx.operate_aio_read_op(operation, name)))
        while in_flight:
            yield _finish(in_flight.popleft())
    finally:
        _abandon(in_flight)


def pages(ioctx: Any, name: str, prefix: str, keys: Keys = _ALL_KEYS) -> Iterator[Values]:
    """An object's keys that start with `prefix`. Each page is fetched while the last is in use."""

    def fetch(after: str, most: int = PAGE_SIZE) -> _Read:
        operation = ioctx.create_read_op()
        values, _ = ioctx.get_omap_vals(operation, after, prefix, most)
        return operation, values, ioctx.operate_aio_read_op(operation, name)

    ahead = [fetch(keys.after, min(keys.expected + _SPARE_KEYS, PAGE_SIZE))]
    try:
        # A page may be cut short without a sign, so only an empty one is the end.
        while page := _finish(ahead.pop()):
            if isinstance(page, int):
                # An erasure-coded pool has no omap.
                if page in (errno.ENOENT, errno.EOPNOTSUPP):
                    return
                raise error_for(page)
            last = next(reversed(page))
            if keys.until is not None and last >= keys.until:
                yield {key: value for key, value in page.items() if key <= keys.until}
                return
            ahead.append(fetch(last))
            yield page
    finally:
        _abandon(ahead)
