"""A standard output that can show any name, and whose failure is one of our own errors."""

import io
import sys
from typing import Any

from capacity_reporter.exception import CapacityReporterError


class _Descriptor(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise _cannot_write(error.strerror) from None


def replace() -> None:
    """What the terminal's encoding lacks is spelled out, as on standard error."""
    if sys.stdout is None:
        raise _cannot_write("it is closed")
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Descriptor(sys.stdout.fileno(), "w", closefd=False)),
        encoding=sys.stdout.encoding,
        errors="backslashreplace",
        line_buffering=sys.stdout.isatty(),
    )


def _cannot_write(cause: str | None) -> CapacityReporterError:
    return CapacityReporterError(
        f"cannot write to standard output ({cause}); make room, or send it somewhere else"
    )
