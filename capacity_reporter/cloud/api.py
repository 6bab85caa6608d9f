"""Reading from one of OpenStack's APIs.

openstacksdk logs in and finds the endpoint. Its resource classes are not used: the older ones lack
fields that we need, and their listings end in an error when an item is deleted between two pages.
"""

import contextlib
import time
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any
from urllib.parse import quote

from keystoneauth1.exceptions import BadRequest, InternalServerError, NotFound

from capacity_reporter.cloud import errors
from capacity_reporter.exception import CloudError

_TRIES_FOR_A_PAGE = 5
# A read is sent again after these, and after a lost connection: in all for about 7 s.
_RETRIES = {
    "connect_retries": 2,
    "status_code_retries": 4,
    "retriable_status_codes": [429, 502, 503, 504],
}


class Api:
    """Every public method of a subclass raises `CloudError` when it fails."""

    _service: errors.ApiService
    _microversion: str | None = None

    def __init__(self, proxy: Any) -> None:
        self._proxy = proxy

    @contextlib.contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            with errors.translated(self._service):
                yield
        except (LookupError, TypeError, ValueError) as error:
            raise CloudError(
                f"{self._service.name}'s answer lacks what we need ({type(error).__name__}: "
                f"{error}); check the {self._service.type} endpoint, and that the login has the "
                "admin role"
            ) from None

    def _get(
        self,
        path: str,
        microversion: str | None = None,
        patience: Mapping[str, object] | None = None,
        **query: object,
    ) -> Any:
        # clouds.yaml can turn on a cache, which would hide a change.
        response = self._proxy.get(
            path,
            params=query,
            microversion=microversion or self._microversion,
            raise_exc=True,
            skip_cache=True,
            **_RETRIES | dict(patience or {}),
        )
        return response.json()

    def has(self, collection: str, id_: str) -> bool:
        """Asks for that one item. Unlike a listing, the answer cannot be partial."""
        with self._asking(), contextlib.suppress(NotFound):
            self._get(f"/{collection}/{quote(id_, safe='')}")
            return True
        return False

    def _list(self, path: str, key: str, **query: Any) -> Iterator[Any]:
        """Pages follow a marker, since Cinder's own links are often wrong behind a proxy."""
        seen: set[str] = set()
        markers: list[str | None] = [None]
        failures = 0
        while True:
            try:
                answer = self._get(path, marker=markers[-1], **query)
            except (BadRequest, NotFound, InternalServerError):
                # The marker, or an item of this page, may have been deleted just now. Each try
                # goes further back for a marker, as items are often deleted many at a time.
                failures += 1
                if failures == _TRIES_FOR_A_PAGE:
                    raise
                del markers[max(1, len(markers) - 10**failures) :]
                time.sleep(0.2)
                continue
            if any(item["id"] == markers[-1] for item in answer[key]):
                raise CloudError(
                    f"{self._service.name} gives the same page of {key} again; check that no proxy "
                    "in front of it drops or caches the `marker` of a request"
                )
            for item in answer[key]:
                markers.append(item["id"])
                if item["id"] not in seen:
                    seen.add(item["id"])
                    failures = 0
                    yield item
            # Only a full page has links. Glance's and the volume types' have names of their own.
            has_links = "next" in answer or any(name.endswith("_links") for name in answer)
            if not answer[key] or not has_links:
                return


def time_of(text: str | None) -> datetime | None:
    """OpenStack's times are in UTC, whether they say so or not."""
    return (
        datetime.fromisoformat(text.removesuffix("Z")).replace(tzinfo=timezone.utc)
        if text
        else None
    )
