"""A survey in a file: lines of JSON, compressed with gzip.

The first line names the format and gives the length and the checksum of each later one. Each of
those holds one part, so a reader takes only what it needs, and passes over the parts of a later
release. A release may add parts and keys. `VERSION` moves only when an older release would misread
a capture.
"""

import contextlib
import gc
import gzip
import io
import math
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Annotated, Any, get_type_hints

import msgspec

from capacity_reporter import exception
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model import report
from capacity_reporter.model.census import FaultKind, ImageRecord, PoolKey, ReadFault, Walk
from capacity_reporter.model.description import Description
from capacity_reporter.model.fields import Natural
from capacity_reporter.model.object_map import SnapshotUse
from capacity_reporter.model.topology import Topology
from capacity_reporter.survey.value import Configuration, Part, SecondLook, Survey
from capacity_reporter.survey.withheld import without_secrets
from capacity_reporter.text import human_bytes, one_safe_line

FORMAT = "capacity-reporter capture"
VERSION = 1
# A million images, each with a volume, take about half of this.
MAX_UNPACKED_BYTES = 2 * 2**30
_MAX_HEADER_BYTES = 2**16
_CHUNK_BYTES = 2**22
_POOLS = "pools"
STANDARD_INPUT = "-"
_GZIP_MAGIC = b"\x1f"
_TYPES = get_type_hints(Survey, include_extras=True)
# The parts that have a value for some of the images, with its type.
_BY_IMAGE: dict[Part, Any] = {Part.DESCRIPTIONS: Description, Part.SNAPSHOT_USE: SnapshotUse}
# The second look comes last, since it may refer to any part of the first.
_DECODED_IN_TURN = sorted(Part, key=lambda part: part is Part.SECOND_LOOK)
_REMEDY = "give a file that `capacity-reporter capture` wrote"

# By name, each part as JSON.
_Encoded = Mapping[str, Any]


class NotACapture(ConfigurationError):
    """It is some other kind of file."""


class _Edited(ValueError):
    """A line is not as it was written."""


@dataclass(frozen=True)
class _Header:
    format: str
    version: int
    # The length of each line, with its newline, in their order.
    parts: dict[str, Natural] = field(default_factory=dict)
    # The CRC-32 of each line. An older capture has only gzip's, at its end.
    checksums: dict[str, int] | None = None


@dataclass(frozen=True)
class _Fault:
    kind: FaultKind
    name: str
    # The name of a class in `exception`, and its message.
    error: str
    message: str
    is_neighbour: bool


@dataclass(frozen=True)
class _Pools:
    """The one part that every capture has."""

    taken_at: Annotated[datetime, msgspec.Meta(tz=True)]
    configuration: Configuration
    reports: tuple[report.Report, ...]
    topologies: Mapping[str, Topology]
    walks: tuple[tuple[PoolKey, Walk], ...]
    faults: tuple[_Fault, ...]
    problems: tuple[str, ...]
    absences: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _SecondLook:
    # A list in these is stored as its difference from the first look's, which is small.
    parts: dict[str, msgspec.Raw] | None
    watched: frozenset[ImageRecord]


def file_name(survey: Survey) -> str:
    return f"capture-{survey.taken_at:%Y%m%dT%H%M%SZ}.json.gz"


def encode(survey: Survey) -> bytes:
    if survey.backends:
        catalog = without_secrets(survey.backends.catalog)
        survey = replace(survey, backends=replace(survey.backends, catalog=catalog))
    lines = {name: bytes(part) + b"\n" for name, part in _encode_parts(survey).items()}
    if (size := sum(map(len, lines.values()))) > MAX_UNPACKED_BYTES:
        raise ConfigurationError(
            f"this cloud takes {human_bytes(size)} unpacked, and a capture holds at most "
            f"{human_bytes(MAX_UNPACKED_BYTES)}; capture one cluster at a time, with --ceph-conf"
        )
    lengths = {name: len(line) for name, line in lines.items()}
    header = _Header(FORMAT, VERSION, lengths, {n: zlib.crc32(line) for n, line in lines.items()})
    return gzip.compress(b"".join([msgspec.json.encode(header), b"\n", *lines.values()]), 6)


def load(path: str | os.PathLike[str], parts: Collection[Part] = tuple(Part)) -> Survey:
    """Open a capture as a survey, with those of these parts that it has.

    Raises `ConfigurationError`.
    """
    wanted = {_POOLS, *(part.value for part in parts)}
    if wanted - {_POOLS, Part.MAPPINGS.value}:
        # Other parts refer to the images by their positions.
        wanted.add(Part.IMAGES.value)
    if Part.SECOND_LOOK in parts:
        wanted |= {name for name, kind in _TYPES.items() if str(kind).startswith("tuple")}
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        with _opened(path) as file, _no_collections():
            return _decode_parts(_read_lines(file, name, wanted))
    except gzip.BadGzipFile as error:
        cause = f"is damaged ({error})"
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
    except EOFError:
        cause = "is cut short"
    except _Edited as error:
        cause = f"has been edited or damaged ({error})"
    except (zlib.error, msgspec.MsgspecError, LookupError, RecursionError, ValueError) as error:
        cause = f"is damaged ({str(error)[:200]})"
    raise ConfigurationError(f"{name} {cause}; {_REMEDY}")


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[io.BufferedIOBase]:
    """It may have been gunzipped."""
    is_input = path == STANDARD_INPUT
    with open(0 if is_input else path, "rb", closefd=not is_input) as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(1).startswith(_GZIP_MAGIC) else file


@contextlib.contextmanager
def _no_collections() -> Iterator[None]:
    """Python would visit the records again and again while they are made, and free none."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _read_lines(file: io.BufferedIOBase, path: object, wanted: set[str]) -> _Encoded:
    """With checksums, it stops after the last wanted part. Without, it goes on to gzip's own."""
    first = file.readline(_MAX_HEADER_BYTES)
    if not first.startswith(f'{{"format":"{FORMAT}"'.encode()):
        if f'"{FORMAT}"'.encode() in first + file.read(_MAX_HEADER_BYTES):
            raise _Edited("its first line is not as it was written")
        raise NotACapture(f"{path} is {'not a capture' if first else 'empty'}; {_REMEDY}")
    if isinstance(version := msgspec.json.decode(first)["version"], int) and version > VERSION:
        raise ConfigurationError(
            f"{path} is a capture of version {version}, and this release reads version {VERSION}; "
            "upgrade capacity-reporter"
        )
    header = msgspec.json.decode(first, type=_Header)
    if header.version != VERSION:
        raise ValueError("it has no known version")
    if sum(header.parts.values()) > MAX_UNPACKED_BYTES:
        raise ConfigurationError(
            f"{path} unpacks to more than {human_bytes(MAX_UNPACKED_BYTES)}; {_REMEDY}"
        )
    if (sums := header.checksums) and list(sums) != list(header.parts):
        raise _Edited("its first line is not as it was written")
    lines, wanted = dict[str, bytearray](), wanted & header.parts.keys()
    for name, length in header.parts.items():
        if sums and lines.keys() == wanted:
            return lines
        line, chunk = bytearray(), b""
        for start in range(0, length, _CHUNK_BYTES):
            chunk = file.read(asked := min(_CHUNK_BYTES, length - start))
            if len(chunk) < asked:
                raise EOFError
            if name in wanted:
                line += chunk
        is_changed = sums and name in wanted and zlib.crc32(line) != sums[name]
        if is_changed or not chunk.endswith(b"\n"):
            raise _Edited(f"its part `{name}` is not as it was written")
        if name in wanted:
            lines[name] = line
    if file.read(1):
        raise _Edited("it is longer than its first line says")
    return lines


def _encode_parts(survey: Survey, first: Survey | None = None) -> dict[str, msgspec.Raw]:
    stored: dict[str, object] = {_POOLS: _pools_of(survey)}
    images: tuple[ImageRecord, ...] = ()
    for part in Part:
        value, earlier = getattr(survey, part.value), getattr(first, part.value, None)
        if value is None:
            continue
        if isinstance(value, tuple) and earlier is not None:
            now, before = set(value), set(earlier)
            gone = [position for position, item in enumerate(earlier) if item not in now]
            stored[part.value] = gone, (new := [item for item in value if item not in before])
            value = _with_changes(earlier, gone, new)
        elif part in _BY_IMAGE:
            stored[part.value] = [(n, value[i]) for n, i in enumerate(images) if i in value]
        elif part is Part.SECOND_LOOK:
            later = value.survey and _encode_parts(value.survey, survey)
            stored[part.value] = _SecondLook(later, value.watched)
        else:
            stored[part.value] = value
        if part is Part.IMAGES:
            images = value
    return {name: msgspec.Raw(msgspec.json.encode(value)) for name, value in stored.items()}


def _decode_parts(encoded: _Encoded, first: Survey | None = None) -> Survey:
    survey = _survey_of(msgspec.json.decode(encoded[_POOLS], type=_Pools))
    for part in (part for part in _DECODED_IN_TURN if part.value in encoded):
        text, kind = encoded[part.value], _TYPES[part.value]
        value: Any
        if isinstance(earlier := getattr(first, part.value, None), tuple):
            changes = msgspec.json.decode(text, type=tuple[list[int], kind])  # type: ignore[valid-type]
            value = _with_changes(earlier, changes[0], changes[1] or ())
        elif part in _BY_IMAGE:
            each = _BY_IMAGE[part] | None
            pairs = msgspec.json.decode(text, type=list[tuple[Natural, each]])  # type: ignore[valid-type]
            images = survey.images or ()
            value = {images[position]: found for position, found in pairs}
        elif part is Part.SECOND_LOOK:
            look = msgspec.json.decode(text, type=_SecondLook)
            later = _decode_parts(look.parts, survey) if look.parts else None
            value = SecondLook(later, look.watched)
        else:
            value = msgspec.json.decode(text, type=kind)
        survey = replace(survey, **{part.value: value})
    _check(survey)
    return survey


def _with_changes(earlier: tuple[Any, ...], gone: list[int], new: Any) -> tuple[Any, ...]:
    left_out = set(gone)
    return (*(item for position, item in enumerate(earlier) if position not in left_out), *new)


def _pools_of(survey: Survey) -> _Pools:
    def stored(fault: ReadFault) -> _Fault:
        kind = next(c for c in type(fault.error).__mro__ if c.__module__ == exception.__name__)
        message = one_safe_line(fault.error)
        return _Fault(fault.kind, fault.name, kind.__name__, message, fault.is_neighbour)

    return _Pools(
        survey.taken_at,
        survey.configuration,
        tuple(survey.reports.values()),
        survey.topologies,
        tuple(survey.walks.items()),
        tuple(map(stored, survey.faults)),
        tuple(map(one_safe_line, survey.problems)),
        {part: one_safe_line(cause) for part, cause in survey.absences.items()},
    )


def _survey_of(pools: _Pools) -> Survey:
    def fault(stored: _Fault) -> ReadFault:
        known = {name: kind for name, kind in vars(exception).items() if isinstance(kind, type)}
        error = known.get(stored.error, exception.CapacityReporterError)(stored.message)
        return ReadFault(stored.kind, stored.name, error, stored.is_neighbour)

    return Survey(
        pools.taken_at,
        pools.configuration,
        {each.layout.fsid: each for each in pools.reports},
        pools.topologies,
        dict(pools.walks),
        tuple(map(fault, pools.faults)),
        pools.problems,
        pools.absences,
    )


def _check(survey: Survey) -> None:
    """That the parts fit each other, which the views rely on."""
    for fsid, each in survey.reports.items():
        report.check_report(each, sent_at=math.inf)
        if fsid not in survey.topologies:
            raise ValueError("it lacks a cluster's disks")
    counted = {(fsid, id_) for fsid, each in survey.reports.items() for id_ in each.counts}
    if not counted.issuperset(image.pool_key for image in survey.images or ()):
        raise ValueError("it has an image in a pool that was not counted")
    template = survey.configuration.name_template
    if template.count("%") != 1 or "%s" not in template:
        raise ValueError("its volume_name_template is not valid")
