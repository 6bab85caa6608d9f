"""Making numbers readable, and other people's text harmless."""

import re
import shlex
from collections.abc import Sequence

GIB = 2**30
UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_UNITS_OF_AGE = (("days", 86400), ("h", 3600), ("min", 60))
_URL_CREDENTIALS = re.compile(r"(?<=://)\S*@")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot drive a terminal or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spelled_out(name: str) -> str:
    """A name that was not UTF-8, with each stray byte as `\\xff`. Any other stays as it is."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def one_safe_line(text: object) -> str:
    return printable(_URL_CREDENTIALS.sub("***@", str(text)))


def some_of(names: Sequence[str], most: int = 5) -> str:
    """`a, b, c, d and 296 more`: short, however many there are."""
    if len(names) <= most:
        return ", ".join(names)
    return f"{', '.join(names[: most - 1])} and {len(names) - most + 1:,} more"


def human_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} PiB"


def size_text(size_bytes: float | None) -> str:
    return "-" if size_bytes is None else human_bytes(size_bytes)


def count_text(count: int | None) -> str:
    return "-" if count is None else f"{count:,}"


def times_text(ratio: float | None) -> str:
    """With its unit, so that it reads neither as a count nor as a share that is written."""
    return "-" if ratio is None else f"{ratio:.2f}x"


def percent_text(part: float | None) -> str:
    return "-" if part is None else f"{part:.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pools_named(names: Sequence[str]) -> str:
    return f"pool{'s' * (len(names) > 1)} {some_of(names)}"


def age_text(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    in_units = (
        f"{seconds // size:,} {unit}" for unit, size in _UNITS_OF_AGE if seconds >= 2 * size
    )
    return next(in_units, f"{seconds} s")


def disks_of_class(device_class: str | None) -> str:
    known = {None: "disks", "ssd": "SSDs", "hdd": "HDDs", "nvme": "NVMe disks"}
    return known.get(device_class, f"{device_class} disks")


def sentence(text: str) -> str:
    """With a capital first letter. `str.capitalize` would lower the others."""
    return text[:1].upper() + text[1:]


def named(id_: str, name: str | None) -> str:
    return f"{name} ({id_})" if name and name != id_ else id_


def on_one_line(command: str) -> str:
    """The same command in plain ASCII where it must be, so that no name can drive a terminal."""

    def quoted(word: str) -> str:
        if word.isprintable() and word.isascii():
            return shlex.quote(word)
        spelled = (
            chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\{b:03o}"
            for b in word.encode(errors="surrogateescape")
        )
        return f"$'{''.join(spelled)}'"

    return " ".join(map(quoted, shlex.split(command)))
