"""Another process's monotonic clock, read on ours."""

from collections import deque

# Long enough to hold a timely message, short enough to follow a clock that drifts or was paused.
_WINDOW_SECONDS = 60
# A stream hands its last messages to a new consumer all at once.
_REPLAY_SECONDS = 2


class SenderClock:
    """A message's arrival time less its sending time is the clocks' offset plus its delay.

    The least such difference is the best estimate of the offset, and by it a message that waited
    in a queue is known to be old. A sender's first messages have nothing to be compared with, so
    they alone are judged by the hosts' wall clocks.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()
        self._last_sequences: dict[str, int] = {}
        self._first_heard_at: float | None = None

    @property
    def last_heard_at(self) -> float:
        return self._samples[-1][0]

    def is_newest(self, fsid: str, sequence: int) -> bool:
        """For each cluster, as the reports of two can overtake one another."""
        newest = sequence > self._last_sequences.get(fsid, -1)
        if newest:
            self._last_sequences[fsid] = sequence
        return newest

    def offset_after(self, sent_at: float, received_at: float, waited: float = 0.0) -> float:
        """`waited` is the message's delay by the wall clocks."""
        samples = self._samples
        if self._first_heard_at is None:
            self._first_heard_at = received_at
        is_early = received_at - self._first_heard_at < _REPLAY_SECONDS
        samples.append((received_at, received_at - sent_at))
        # One sample from before the window stays, to judge a backlog that follows a long silence.
        while len(samples) > 1 and samples[1][0] < received_at - _WINDOW_SECONDS:
            samples.popleft()
        offset = min(offset for _, offset in samples)
        return min(offset, received_at - sent_at - waited) if is_early else offset
