"""Asynchronous omap reads, with the care that the bindings need."""

import contextlib
import errno
import itertools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import rados

from capacity_reporter.text import spelled_out

# An OSD returns no more than this by default, however many are asked for.
PAGE_SIZE = 1024
_SPARE_KEYS = 24
# Far below any limit that an OSD is given, so that fewer than this are all that there are.
_FIRST_KEYS = 100
# The object does not exist, or is in an erasure-coded pool.
_NO_OMAP = (errno.ENOENT, errno.EOPNOTSUPP)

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
        return -status if status < 0 else _all_of(values)
    finally:
        operation.release()


def _all_of(pairs: Iterable[tuple[str, bytes]]) -> Values:
    """The bindings raise on a key that is not UTF-8, and then go on. Its value is lost."""
    values: Values = {}
    while True:
        try:
            values.update(pairs)
        except UnicodeDecodeError as error:
            values[error.object.decode(errors="surrogateescape")] = b""
        else:
            return values


def _last_key(values: Values) -> str | None:
    """The last that the bindings can be given back, to read on from."""
    return next((key for key in reversed(values) if spelled_out(key) == key), None)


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
    return _read_each(ioctx, objects, reads_in_flight, ioctx.get_omap_vals_by_keys, keys)


def read_whole(
    ioctx: Any, objects: Iterable[str], reads_in_flight: int
) -> Generator[Values | int, None, None]:
    """As `read_keys`, with every key of objects that seldom have many."""
    names, again = itertools.tee(objects)
    firsts = _read_each(ioctx, names, reads_in_flight, ioctx.get_omap_vals, "", "", _FIRST_KEYS)
    with contextlib.closing(firsts):
        for name, values in zip(again, firsts, strict=True):
            if isinstance(values, dict) and len(values) == _FIRST_KEYS:
                for page in pages(ioctx, name, "", Keys(after=_last_key(values) or "")):
                    values.update(page)
            yield values


def look_up(ioctx: Any, name: str, prefix: str, keys: Sequence[str]) -> Values:
    """The values that one object has for these keys, which it keeps behind a prefix."""
    found: Values = {}
    for start in range(0, len(keys), PAGE_SIZE):
        batch = tuple(prefix + key for key in keys[start : start + PAGE_SIZE])
        [values] = read_keys(ioctx, [name], batch, 1)
        if isinstance(values, int):
            if values in _NO_OMAP:
                break
            raise error_for(values)
        found |= {key.removeprefix(prefix): value for key, value in values.items()}
    return found


def _read_each(
    ioctx: Any,
    objects: Iterable[str],
    reads_in_flight: int,
    ask: Callable[..., Any],
    *arguments: object,
) -> Generator[Values | int, None, None]:
    in_flight: deque[_Read] = deque()
    try:
        for name in objects:
            if len(in_flight) >= reads_in_flight:
                yield _finish(in_flight.popleft())
            operation = ioctx.create_read_op()
            values, _ = ask(operation, *arguments)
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
                if page in _NO_OMAP:
                    return
                raise error_for(page)
            if (last := _last_key(page)) is None:
                yield page
                return
            if keys.until is not None and last >= keys.until:
                yield {key: value for key, value in page.items() if key <= keys.until}
                return
            ahead.append(fetch(last))
            yield page
    finally:
        _abandon(ahead)
