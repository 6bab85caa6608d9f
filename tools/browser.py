"""A page in headless Chromium, for the tests and for the README's screenshot."""

import contextlib
import shutil
from collections.abc import Iterator
from typing import Any

from playwright.sync_api import sync_playwright

from tools.sandbox.processes import SandboxError


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    """The system's own: Playwright downloads no browser."""
    if (program := shutil.which("chromium")) is None:
        raise SandboxError("chromium is not on PATH; install Debian's package of that name")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
