"""From `--from`, given several times or with a directory, to a history."""

import argparse
from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from capacity_reporter.cli import source
from capacity_reporter.survey.shelf import Shelf
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.views.forecast.history import Reading, readings_of


class Captures(NamedTuple):
    # The one that was taken last.
    latest: Survey
    readings: list[Reading]


def captures_for(
    arguments: argparse.Namespace, parts: Set[Part], live_parts: Set[Part]
) -> Captures:
    """Those of `--from`, or else the cloud as it is now. It prints what was not read."""
    if not arguments.capture:
        survey = source.survey_for(arguments, live_parts, keeps_going=True)
        return Captures(survey, readings_of(survey))
    source.refuse_other_sources(source.access_of(arguments))
    shelf = Shelf(arguments.capture, parts)
    by_file = [readings_of(*found) for found in shelf]
    if not (readings := [reading for own in by_file for reading in own]):
        raise shelf.nothing_usable()
    latest = max(readings, key=lambda reading: reading.taken_at).open()
    latest = replace(latest, skipped_files=tuple(shelf.skipped))
    source.print_age(latest, len(by_file))
    source.print_gaps(latest, parts, arguments.format)
    return Captures(latest, readings)
