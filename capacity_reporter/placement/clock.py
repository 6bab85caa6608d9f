"""Another process's monotonic clock, read on ours."""

# Clocks that NTP steers part by less than this, in seconds a second.
_DRIFT = 1e-4
# Delays this close are taken for the same.
_JITTER_SECONDS = 2
# A clock that was paused makes every message seem late by the same time. This long, it is believed.
_JUMP_SECONDS = 60
# Messages that a stream replays do not arrive at the pace at which they were sent. Live ones do.
_LIVE_SECONDS, _LIVE_JITTER_SECONDS = 4, 0.5


class SenderClock:
    """Works out when, on our own clock, one sender's messages were sent.

    A message's arrival time less its sending time is the clocks' offset plus its delay.

    The least such difference is the best estimate of the offset, and by it a message that waited in
    a queue is known to be old. A sender's first messages have nothing to be compared with, so they
    alone are judged by the hosts' wall clocks.
    """

    def __init__(self) -> None:
        self._offset = float("inf")
        self._last_heard_at = 0.0
        # Since when messages have seemed late, and the offset that they agree on.
        self._jump: tuple[float, float] | None = None
        self._last_sequences: dict[str, int] = {}
        self._is_live = False
        # The highest so far, so that a wall clock that is set back makes no message seem old.
        self._offset_by_wall_clocks = float("-inf")
        # Since when messages have kept their pace, and their offset.
        self._steady = (0.0, float("inf"))

    @property
    def last_heard_at(self) -> float:
        return self._last_heard_at

    def is_newest(self, fsid: str, sequence: int) -> bool:
        """Say whether no later message about this subject has come, and remember this one.

        `fsid` names a cluster, or one of its pools, as the reports of two can overtake one another.
        """
        newest = sequence > self._last_sequences.get(fsid, -1)
        if newest:
            self._last_sequences[fsid] = sequence
        return newest

    def offset_after(self, sent_at: float, received_at: float, waited: float = 0.0) -> float:
        """Take in a message's times, and return what to add to the sender's clock to get ours.

        For example, a message that was sent at 100 and received at 1,003 gives 903. If the next is
        sent at 105 and received at 1,020, the offset stays near 903, so that message is known to be
        12 s old. Once all have seemed equally late for a minute, the sender's clock is taken to
        have been paused, and the offset moves.

        `waited` is the message's delay by the hosts' wall clocks. It counts only until messages
        have arrived for 4 s at the pace at which they were sent.
        """
        seen, silence = received_at - sent_at, received_at - self._last_heard_at
        self._offset, self._last_heard_at = min(seen, self._offset + _DRIFT * silence), received_at
        if seen - self._offset <= _JITTER_SECONDS:
            self._jump = None
        elif self._jump is None or abs(seen - self._jump[1]) > _JITTER_SECONDS:
            self._jump = received_at, seen
        elif received_at - self._jump[0] >= _JUMP_SECONDS:
            self._offset, self._jump = seen, None
        if abs(seen - self._steady[1]) > _LIVE_JITTER_SECONDS:
            self._steady = received_at, seen
        self._is_live |= received_at - self._steady[0] >= _LIVE_SECONDS
        self._offset_by_wall_clocks = max(self._offset_by_wall_clocks, seen - waited)
        return self._offset if self._is_live else min(self._offset, self._offset_by_wall_clocks)
