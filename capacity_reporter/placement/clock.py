"""Another process's monotonic clock, read on ours."""

# Clocks that NTP steers part by less than this, in seconds a second.
_DRIFT = 1e-4
# Delays this close are taken for the same.
_JITTER_SECONDS = 2
# A clock that was paused makes every message seem late by the same time. This long, it is believed.
_JUMP_SECONDS = 60
# A stream hands its last messages to a new consumer all at once.
_REPLAY_SECONDS = 2


class SenderClock:
    """A message's arrival time less its sending time is the clocks' offset plus its delay.

    The least such difference is the best estimate of the offset, and by it a message that waited
    in a queue is known to be old. A sender's first messages have nothing to be compared with, so
    they alone are judged by the hosts' wall clocks.
    """

    def __init__(self) -> None:
        self._offset = float("inf")
        self._last_heard_at = 0.0
        # Since when messages have seemed late, and the offset that they agree on.
        self._jump: tuple[float, float] | None = None
        self._last_sequences: dict[str, int] = {}
        self._first_heard_at: float | None = None

    @property
    def last_heard_at(self) -> float:
        return self._last_heard_at

    def is_newest(self, fsid: str, sequence: int) -> bool:
        """For each cluster, as the reports of two can overtake one another."""
        newest = sequence > self._last_sequences.get(fsid, -1)
        if newest:
            self._last_sequences[fsid] = sequence
        return newest

    def offset_after(self, sent_at: float, received_at: float, waited: float = 0.0) -> float:
        """`waited` is the message's delay by the wall clocks."""
        if self._first_heard_at is None:
            self._first_heard_at = received_at
        seen, silence = received_at - sent_at, received_at - self._last_heard_at
        self._offset, self._last_heard_at = min(seen, self._offset + _DRIFT * silence), received_at
        if seen - self._offset <= _JITTER_SECONDS:
            self._jump = None
        elif self._jump is None or abs(seen - self._jump[1]) > _JITTER_SECONDS:
            self._jump = received_at, seen
        elif received_at - self._jump[0] >= _JUMP_SECONDS:
            self._offset, self._jump = seen, None
        is_early = received_at - self._first_heard_at < _REPLAY_SECONDS
        return min(self._offset, seen - waited) if is_early else self._offset
