"""`forecast` on a directory with a large capture for each day."""

import gzip
import json
import sys
import zlib
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from capacity_reporter.survey import capture
from tools.benchmarks.timing import timed
from tools.sandbox.cloud import BIN

_DAYS = 400
# The API is given whole surveys, and loading all of them would take ten minutes.
_DAYS_FOR_THE_API = 30
_THROUGH_THE_API = """
import sys
from capacity_reporter import api
assert api.forecast(map(api.load, sys.argv[1:])).disks[0].capture_count > 1
"""


def write_days(latest: Path, directory: Path) -> list[Path]:
    """Each has all of that capture's records, which are compressed only once to save an hour."""
    first, _pools, records = gzip.decompress(latest.read_bytes()).split(b"\n", 2)
    header, packed, survey = json.loads(first), gzip.compress(records, 6), capture.load(latest, ())
    paths = [directory / f"{day}.json.gz" for day in range(_DAYS)]
    for day, path in enumerate(paths):
        then = replace(survey, taken_at=survey.taken_at - timedelta(days=day))
        pools = gzip.decompress(capture.encode(then)).split(b"\n", 1)[1]
        header["parts"]["pools"], header["checksums"]["pools"] = len(pools), zlib.crc32(pools)
        first = json.dumps(header, separators=(",", ":")).encode()
        path.write_bytes(gzip.compress(first + b"\n" + pools) + packed)
    return paths


def measure(latest: Path, directory: Path) -> None:
    paths = write_days(latest, directory)
    seconds, memory = timed(BIN / "capacity-reporter", "forecast", "--from", directory)
    print(f"  forecast on {_DAYS} captures: {seconds:.1f} s, {memory:.0f} MB")
    seconds, memory = timed(sys.executable, "-c", _THROUGH_THE_API, *paths[:_DAYS_FOR_THE_API])
    print(f"  api.forecast on {_DAYS_FOR_THE_API} of them: {seconds:.1f} s, {memory:.0f} MB")
