"""Where `--output` goes: a file, a directory, or standard output."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from capacity_reporter.cli import output
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.survey import files


class Target:
    def __init__(self, arguments: argparse.Namespace, is_capture: bool) -> None:
        """It is checked before a long read, so that a mistake is not found out after it."""
        given: str = arguments.output
        self._form, self._is_capture = arguments.format, is_capture
        self._is_stdout, self.path = given in ("-", "/dev/stdout"), Path(given)
        if self._is_stdout:
            if is_capture and sys.stdout.isatty():
                raise ConfigurationError("a capture is not for a terminal; redirect it, or pipe it")
        elif self.path.is_dir():
            if not is_capture:
                raise ConfigurationError(f"cannot write {given}; give a file, not a directory")
        # `Path` drops the last slash or dot, which ask for a directory.
        elif os.path.basename(given) in ("", ".") or not self.path.parent.is_dir():
            raise ConfigurationError(
                f"cannot write {given}, as there is no such directory; make it first"
            )

    def write(self, data: bytes, problems: Sequence[str], remark: str = "", **more: object) -> None:
        """And say so, unless that would spoil the data. `more` are keys for JSON and CSV."""
        if self._is_stdout:
            sys.stdout.buffer.write(data)
            return
        files.write(self.path, data, is_private=self._is_capture)
        if self._form == "table":
            output.print_problems(problems)
            output.print_line(f"Wrote {self.path}{remark}")
        else:
            result = {"output": str(self.path), "complete": not problems, **more}
            output.print_data(self._form, result, [result], list(result), problems)
