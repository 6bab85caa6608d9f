"""A fault is logged once when it starts, or changes its cause, and once when it ends."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.text import one_safe_line, some_of

LOG = logging.getLogger(__name__)
# Numbers and what stands in brackets vary while the cause and its remedy stay the same.
_DETAILS = re.compile(r"\(.*\)|\d+")


def unexpected(error: Exception) -> CapacityReporterError:
    return CapacityReporterError(
        f"unexpected {error!r}; please report this as a bug, with the traceback from the log or "
        "from --debug"
    )


class Fault:
    """Holds what is wrong with one subject now, and is true for as long as something is."""

    def __init__(self, subject: str, meanwhile: str = "", is_logged: bool = True) -> None:
        """`meanwhile` is a sentence on what happens while the fault lasts."""
        self.subject = subject
        self._is_logged = is_logged
        self._meanwhile = f". {meanwhile}" if meanwhile else ""
        self.error: CapacityReporterError | None = None

    def __bool__(self) -> bool:
        return self.error is not None

    def __str__(self) -> str:
        return one_safe_line(f"{self.subject}: {self.error}{self._meanwhile}")

    def begin(self, error: Exception) -> None:
        expected = isinstance(error, CapacityReporterError)
        # A copy, since the original's traceback would keep its frames and their connections alive.
        kept = (
            type(error)(*error.args)
            if isinstance(error, CapacityReporterError)
            else unexpected(error)
        )
        is_new = _DETAILS.sub("", str(kept)) != _DETAILS.sub("", str(self.error))
        self.error = kept
        if is_new and (self._is_logged or not expected):
            LOG.warning("%s", str(self), exc_info=None if expected else error)

    def end(self) -> None:
        if self:
            self.error = None
            if self._is_logged:
                LOG.info("%s: recovered", one_safe_line(self.subject))

    def set(self, description: str | None) -> None:
        if description:
            self.begin(CapacityReporterError(description))
        else:
            self.end()

    @contextlib.contextmanager
    def contained(self) -> Iterator[None]:
        """An exception in the block begins this fault and goes no further. Success ends it."""
        try:
            yield
        except Exception as error:
            self.begin(error)
        else:
            self.end()


class FaultsAlike:
    """Logs the faults of many things of one kind, with one line for all that share a cause."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._causes: dict[str, str] = {}

    def log(self, errors: Mapping[str, Exception | None]) -> None:
        """`errors` is what is wrong now with each, by name."""
        causes = {name: _DETAILS.sub("", str(error)) for name, error in errors.items() if error}
        begun: dict[str, list[str]] = {}
        for name, cause in causes.items():
            if cause != self._causes.get(name):
                begun.setdefault(cause, []).append(name)
        for names in begun.values():
            LOG.warning("%s", one_safe_line(f"{self._named(names)}: {errors[names[0]]}"))
        if ended := [name for name in self._causes if name in errors and name not in causes]:
            LOG.info("%s: recovered", one_safe_line(self._named(ended)))
        self._causes = causes

    def _named(self, names: Sequence[str]) -> str:
        return f"{self._noun}{'s' * (len(names) > 1)} {some_of(names)}"
