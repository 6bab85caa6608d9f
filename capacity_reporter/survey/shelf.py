"""The captures that `--from` names: files, directories of them, and pipes."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.survey import capture
from capacity_reporter.survey.value import Part, Survey, is_in_the_future, utc_now


class Found(NamedTuple):
    # With only its pools and disks.
    survey: Survey
    # Gives it with all the parts that were asked for.
    open: Callable[[], Survey]


class Shelf:
    def __init__(self, names: Iterable[str], parts: Collection[Part]) -> None:
        self._files, self._parts = _files(names), parts
        # The two that a cluster needs at once: its latest, and its oldest.
        self._load = functools.lru_cache(2)(lambda path: capture.load(path, parts))
        # Why each file in a directory could not be used. It is filled on the way.
        self.skipped: list[str] = []

    def __iter__(self) -> Iterator[Found]:
        for path, was_named in self._files.items():
            try:
                yield self._find(path)
            except ConfigurationError as error:
                if was_named:
                    raise
                # A directory may hold other JSON too, such as plans.
                if path.endswith(".gz") or not isinstance(error, capture.NotACapture):
                    self.skipped.append(f"going on without one file: {error}")

    def _find(self, path: str) -> Found:
        if len(self._files) > 1 and path != capture.STANDARD_INPUT and Path(path).is_file():
            return Found(capture.load(path, ()), functools.partial(self._load, path))
        # A pipe can be read only once, and a single file need not be read twice.
        whole = capture.load(path, self._parts)
        return Found(whole, lambda: whole)

    def nothing_usable(self) -> ConfigurationError:
        return ConfigurationError(
            self.skipped[0].partition(": ")[2]
            if self.skipped
            else "--from has no capture of a cluster; take one with `capacity-reporter capture`"
        )


def newest(name: str, parts: Collection[Part]) -> Survey:
    """That capture, or the one in that directory that was taken last."""
    if not Path(name).is_dir():
        return capture.load(name, parts)
    shelf = Shelf([name], parts)
    now = utc_now()

    def order(found: Found) -> tuple[bool, datetime]:
        return not is_in_the_future(found.survey.taken_at, now), found.survey.taken_at

    if not (last := max(shelf, key=order, default=None)):
        raise shelf.nothing_usable()
    return replace(last.open(), skipped_files=tuple(shelf.skipped))


def _files(names: Iterable[str]) -> dict[str, bool]:
    """Each once, and whether it was named itself."""
    files: dict[str, bool] = {}
    for name in names:
        if not (path := Path(name)).is_dir():
            files[str(path)] = True
        elif found := sorted([*path.glob("[!.]*.gz"), *path.glob("[!.]*.json")]):
            files = dict.fromkeys(map(str, found), False) | files
        else:
            raise ConfigurationError(
                f"{path} has no file named *.gz or *.json that can be listed; take a capture with "
                f"`capacity-reporter capture --output {path}`"
            )
    return files
