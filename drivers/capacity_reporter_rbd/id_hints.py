"""Where in a directory the images that are being made now will be."""

import contextlib
import time
from collections import deque
from collections.abc import Callable

from capacity_reporter.exception import CapacityReporterError

_PROBE_INTERVAL = 5
# Each monitor counts instance ids for itself, and a login reaches any one of them.
_PROBES_KEPT = 5
_ID_DIGITS = 14
_RANDOM_DIGITS = (8, 7, 6)


class IdHints:
    """Guesses how the ids of the images that are being made now begin.

    librbd makes an id from the client's instance id and a random 32-bit number, both in hex, and
    keeps the last 14 digits. Cinder logs in anew for every volume, so the instance id of a login
    that is made now is close to that of the newest volume.
    """

    def __init__(self, new_instance_id: Callable[[], int]) -> None:
        self._new_instance_id = new_instance_id
        self._instance_ids: deque[int] = deque(maxlen=_PROBES_KEPT)
        self._probed_at = float("-inf")

    def __call__(self) -> list[str]:
        if time.monotonic() >= self._probed_at + _PROBE_INTERVAL:
            # Never two at once, however long the monitors take.
            self._probed_at = float("inf")
            try:
                with contextlib.suppress(CapacityReporterError):
                    self._instance_ids.append(self._new_instance_id())
            finally:
                self._probed_at = time.monotonic()
        ids = list(self._instance_ids)
        return [f"{id_:x}"[digits - _ID_DIGITS :] for id_ in ids for digits in _RANDOM_DIGITS]
