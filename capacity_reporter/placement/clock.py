"""Another process's monotonic clock, read on ours. No wall clock is involved."""

from collections import deque

# Long enough to hold a timely message, short enough to follow a clock that drifts or was paused.
_WINDOW_SECONDS = 60


class SenderClock:
    """A message's arrival time less its sending time is the clocks' offset plus its delay.

    The least such difference is the best estimate of the offset, and by it a message that waited
    in a queue is known to be old.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()
        self._last_sequences: dict[str, int] = {}

    @property
    def last_heard_at(self) -> float:
        return self._samples[-1][0]

    def is_newest(self, fsid: str, sequence: int) -> bool:
        """For each cluster, as the reports of two can overtake one another."""
        newest = sequence > self._last_sequences.get(fsid, -1)
        if newest:
            self._last_sequences[fsid] = sequence
        return newest

    def offset_after(self, sent_at: float, received_at: float) -> float:
        samples = self._samples
        samples.append((received_at, received_at - sent_at))
        # One sample from before the window stays, to judge a backlog that follows a long silence.
        while len(samples) > 1 and samples[1][0] < received_at - _WINDOW_SECONDS:
            samples.popleft()
        return min(offset for _, offset in samples)
