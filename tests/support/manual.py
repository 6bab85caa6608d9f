"""The manual's own text, so that a test runs what an operator would copy."""

import re
import textwrap
from pathlib import Path


def block_after(page, words):
    """The first block of commands or options that follows these words."""
    _, found, rest = Path(page).read_text().partition(words)
    assert found, f"{page} no longer says {words!r}"
    block = re.search(r"\n\n( {4,}.*\n(?:\n? {4,}.*\n)*)", rest)[1]
    return textwrap.dedent(block)


INSTALL = "docs/install.md"
