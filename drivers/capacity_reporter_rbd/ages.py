"""When images were created, from their headers. Kept for programs that call it."""

import errno
from collections.abc import Iterator, Sequence
from typing import Any

from capacity_reporter_rbd import _header, omap

_KEY = "create_timestamp"
_READS_IN_FLIGHT = 64


def read_creation_times(ioctx: Any, image_ids: Sequence[str]) -> Iterator[int | None]:
    headers = (f"rbd_header.{image_id}" for image_id in image_ids)
    for values in omap.read_keys(ioctx, headers, (_KEY,), _READS_IN_FLIGHT):
        if values == errno.ENOENT:
            yield None
        elif isinstance(values, int):
            raise omap.error_for(values)
        else:
            yield _header.seconds(values.get(_KEY))
