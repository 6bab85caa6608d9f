"""What the schedulers have said of themselves, for the metrics. The broker picks which answers."""

import time
from collections.abc import Collection

from capacity_reporter.model.answer import Answer
from capacity_reporter.settings import service_of

# One that has not answered for so long is gone.
_FORGOTTEN_SECONDS = 900


class Schedulers:
    def __init__(self) -> None:
        self.plugin_version: str | None = None
        # By host: when it answered, and for how many of our backends it had no fresh report.
        self._heard: dict[str, tuple[float, int]] = {}

    def note(self, answer: Answer | None, backends: Collection[str]) -> None:
        """`answer` is None if no scheduler with the plugin gave one."""
        self.plugin_version = answer.version if answer else None
        if answer and answer.scheduler:
            ours = (each for each in answer.backends if service_of(each.name) in backends)
            count = sum(each.report != "fresh" for each in ours)
            self._heard = self._heard | {answer.scheduler: (time.monotonic(), count)}

    def fallen_back(self) -> dict[str, int]:
        since = time.monotonic() - _FORGOTTEN_SECONDS
        return {host: count for host, (at, count) in self._heard.items() if at >= since}
