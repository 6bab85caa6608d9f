"""From `--from`, given several times or with a directory, to a history."""

import argparse
import functools
from collections.abc import Set
from pathlib import Path
from typing import NamedTuple

from capacity_reporter.cli import _source, output
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.planning._forecast.history import Reading, readings_of
from capacity_reporter.survey import _capture
from capacity_reporter.survey._value import Part, Survey


class Captures(NamedTuple):
    # The one that was taken last.
    latest: Survey
    readings: list[Reading]
    # Whether a file in a directory could not be used.
    has_skipped: bool = False


def captures_for(
    arguments: argparse.Namespace, parts: Set[Part], live_parts: Set[Part]
) -> Captures:
    """Those of `--from`, or else the cloud as it is now. It prints what was not read."""
    given = getattr(arguments, "capture", None)
    if not given:
        survey = _source.survey_for(arguments, live_parts, keeps_going=True)
        return Captures(survey, readings_of(survey))
    _source.refuse_other_sources(_source.access_of(arguments))
    # The two that a cluster needs at once: its latest, and its oldest.
    load = functools.lru_cache(2)(lambda path: _capture.load(path, parts))
    by_path, has_skipped = {}, False
    for path, was_named in _files([given] if isinstance(given, str) else given).items():
        try:
            by_path[path] = readings_of(_capture.load(path, ()), functools.partial(load, path))
        except ConfigurationError as error:
            if was_named:
                raise
            output.complain(f"going on without one file: {error}")
            has_skipped = True
    readings = [reading for own in by_path.values() for reading in own]
    if not readings:
        raise ConfigurationError(
            "--from has no capture of a cluster; take one with `capacity-reporter capture`"
        )
    latest = max(readings, key=lambda reading: reading.taken_at).open()
    _source.print_age(latest, len(by_path))
    _source.print_gaps(latest, parts)
    return Captures(latest, readings, has_skipped)


def _files(names: list[str]) -> dict[Path, bool]:
    """Each once, and whether it was named itself."""
    files: dict[Path, bool] = {}
    for path in map(Path, names):
        if not path.is_dir():
            files[path] = True
        elif found := sorted(path.glob("[!.]*.gz")):
            files = dict.fromkeys(found, False) | files
        else:
            raise ConfigurationError(
                f"{path} has no file named *.gz that can be listed; take a capture with "
                f"`capacity-reporter capture --output {path}`"
            )
    return files
