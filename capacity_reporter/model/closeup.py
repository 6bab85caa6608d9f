"""What is known of a growing image besides two readings of its object map."""

from typing import NamedTuple


class Closeup(NamedTuple):
    # Between the two times at which this image was read. None for a new one.
    seconds: float | None = None
    # The part of its new objects that are written to their end. None if none was looked at.
    full_part: float | None = None
