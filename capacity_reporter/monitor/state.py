"""The monitor's directory: one capture a day, and the current page."""

import fcntl
import logging
import os
from dataclasses import replace
from datetime import date, datetime, timedelta
from pathlib import Path

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.monitor.outage import Outage
from capacity_reporter.survey import capture, files
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.forecast.history import Reading, readings_of
from capacity_reporter.views.forecast.image_sums import ImageSums
from capacity_reporter.views.growth import top

LOG = logging.getLogger(__name__)
PAGE = "capacity.html"
# A year and a month show what changes with the seasons.
_KEPT = timedelta(days=400)
_FULL = "make room there"


class StateDirectory:
    def __init__(self, path: Path) -> None:
        """Raises `ConfigurationError` unless it can have the directory to itself."""
        self._path = path
        self.fault = Outage(f"writing to {path}", "It is tried again after each survey.")
        self.history_fault = Outage("reading the captures")
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            # It is held until the process ends.
            fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
            unfinished = list(path.glob(f"{files.UNFINISHED}*"))
            for each in unfinished:
                each.unlink()
        except BlockingIOError:
            raise ConfigurationError(
                f"another monitor uses {path}; stop it, or give another --state-dir"
            ) from None
        except OSError as error:
            raise ConfigurationError(
                f"cannot use {path} ({error.strerror}); give another --state-dir"
            ) from None
        if unfinished:
            LOG.warning("The last run ended while it wrote to %s. Its other files are whole.", path)
        self.unfinished_count = len(unfinished)
        self._captures: dict[Path, list[Reading]] = {}
        self._unreadable: dict[Path, str] = {}
        # The captures that could not be written yet, by day.
        self._waiting: dict[date, tuple[Path, bytes]] = {}
        # Today's, if it lacks something and a better one may follow.
        self._incomplete: dict[date, Path] = {}

    def readings(self) -> list[Reading]:
        """Those of every capture there, whoever has put it there."""
        paths = set(self._path.glob("[!.]*.gz"))
        self._captures = {path: own for path, own in self._captures.items() if path in paths}
        self._unreadable.clear()
        for path in sorted(paths - self._captures.keys()):
            try:
                self._captures[path] = _readings(path)
            except ConfigurationError as error:
                self._unreadable[path] = str(error)
        self.history_fault.set(next(iter(self._unreadable.values()), None))
        return [reading for own in self._captures.values() for reading in own]

    @property
    def last_capture_at(self) -> datetime | None:
        """Any thread may ask."""
        return max((r.taken_at for own in list(self._captures.values()) for r in own), default=None)

    def lacks_a_capture(self, day: date) -> bool:
        days = {each.taken_at.date() for own in self._captures.values() for each in own}
        return day in self._incomplete or (day not in days and day not in self._waiting)

    def add_capture(self, survey: Survey, is_whole: bool) -> None:
        """One that is not whole stays only if none better follows on that day."""
        day = survey.taken_at.date()
        if is_whole or day not in self._incomplete:
            path = self._incomplete.pop(day, None) or self._path / capture.file_name(survey)
            self._waiting[day] = path, capture.encode(survey)
            self._incomplete = {} if is_whole else {day: path}

    def write(self, page: str | None, now: datetime) -> None:
        """A capture that cannot be written is kept in memory until it can."""
        with self.fault.contained():
            for day, (path, data) in list(self._waiting.items()):
                files.write(path, data, is_private=True, remedy=_FULL)
                del self._waiting[day]
                self._captures[path] = _readings(path)
                self._remove_older_than(now - _KEPT)
            if page is not None:
                files.write(self._path / PAGE, page.encode(), is_private=True, remedy=_FULL)

    def _remove_older_than(self, moment: datetime) -> None:
        for path, own in list(self._captures.items()):
            if path.match("capture-*.json.gz") and own and own[0].taken_at < moment:
                path.unlink(missing_ok=True)
                del self._captures[path]


def _readings(path: Path) -> list[Reading]:
    """Only the growth of a month opens a capture again, so that a survey holds no second cloud."""
    found = readings_of(capture.load(path, ()), lambda: capture.load(path, top.PARTS))
    return [replace(each, image_sums=lambda: ImageSums(None, {}, {})) for each in found]
