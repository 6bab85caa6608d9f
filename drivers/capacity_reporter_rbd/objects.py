"""Reading many plain objects, or their lengths, with some requests in flight at a time."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any

from capacity_reporter_rbd.details import raise_for_the_pool

_IN_FLIGHT = 64
# Starts a request, given the function that takes its result.
_Start = Callable[[Callable[..., None]], Any]


def read_each(ioctx: Any, wanted: Iterable[tuple[str, int]]) -> Generator[bytes | None, None, None]:
    """That much of each. It is None for one that is missing or empty."""

    def start(name: str, length: int) -> _Start:
        return lambda done: ioctx.aio_read(name, length, 0, done)

    # For an empty object, the bindings hand over a whole buffer that nothing was read into.
    return _in_turn((start(*each) for each in wanted), least_status=1)


def lengths_of(ioctx: Any, names: Iterable[str]) -> Generator[int | None, None, None]:
    """Each up to its last byte, holes included."""

    def start(name: str) -> _Start:
        return lambda done: ioctx.aio_stat(name, done)

    return _in_turn(map(start, names), least_status=0)


def _in_turn(starts: Iterable[_Start], least_status: int) -> Generator[Any, None, None]:
    def begin(start: _Start) -> tuple[Any, list[Any]]:
        into: list[Any] = []
        return start(lambda _, result, *_more: into.append(result)), into

    def finish(request: Any, into: list[Any]) -> Any:
        request.wait_for_complete_and_cb()
        raise_for_the_pool(-(status := request.get_return_value()))
        return into[0] if status >= least_status else None

    in_flight: deque[tuple[Any, list[Any]]] = deque()
    try:
        for start in starts:
            if len(in_flight) >= _IN_FLIGHT:
                yield finish(*in_flight.popleft())
            in_flight.append(begin(start))
        while in_flight:
            yield finish(*in_flight.popleft())
    finally:
        # No request may be dropped before it has ended.
        for request, _ in in_flight:
            request.wait_for_complete_and_cb()
