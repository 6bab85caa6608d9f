"""What the commands ask a scheduler, and what it answers. Both travel in `get_pools`.

As with the reports, a release may add fields, and each side ignores those that it does not know.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

from capacity_reporter.exception import BadMessage
from capacity_reporter.model.fields import Natural

T = TypeVar("T")


@dataclass(frozen=True)
class Question:
    # With 0 there is no volume to place, so nothing is filtered or ranked.
    size_gb: Natural = 0
    volume_type: str | None = None
    availability_zone: str | None = None
    # Whether to list frozen and disabled backends too.
    out_of_service: bool = False
    # With this, the plugin says who it is, and lists no backend.
    only_version: bool = False


@dataclass(frozen=True)
class BackendAnswer:
    name: str
    capabilities: dict[str, Any]
    report: Literal["fresh", "expired", "none"] = "none"
    service: Literal["enabled", "disabled", "frozen"] = "enabled"
    rank: int | None = None
    # The first of the scheduler's filters that refuses it.
    refused_by: str | None = None
    # Why `VirtualUsageFilter` refuses it, or would if it were enabled.
    refusal: str | None = None
    # Why it ranks behind backends with a higher ratio.
    handicap: str | None = None
    ratio_offset: float = 0.0
    report_age_seconds: float | None = None
    # The rest need a fresh report, except that an expired one still gives `weighed_ratio`.
    oldest_read_age_seconds: float | None = None
    pool: str | None = None
    committed_bytes: int | None = None
    pending_bytes: int | None = None
    own_ratio: float | None = None
    storage_ratio: float | None = None
    virtual_usage_ratio: float | None = None
    complete: bool | None = None
    problems: list[str] | None = None
    own_limit_bytes: int | None = None
    own_limit: str | None = None
    own_ratio_after: float | None = None
    weighed_ratio: float | None = None
    limiting_osd: int | None = None
    storage_ratio_by_pool: dict[str, float] | None = None
    placement: str | None = None
    quota_bytes: int | None = None
    nearly_full: bool | None = None
    fullest_osd_use: float | None = None
    quota_used_bytes: int | None = None
    writable_bytes: int | None = None


@dataclass(frozen=True)
class Answer:
    backends: list[BackendAnswer]
    # None from a scheduler without the plugin.
    scheduler: str | None = None
    weighers: list[str] = field(default_factory=list)
    filter_enabled: bool = False
    by_virtual_usage: bool = False
    # None in an answer that has only an error, or the version.
    filters: list[str] | None = None
    volume_type: str | None = None
    availability_zones: list[str] = field(default_factory=list)
    observe_only: bool = False
    # In observe mode, the backend that would win without it.
    would_choose: str | None = None
    # The weight handler draws lots, so there is no order to give.
    is_random: bool = False
    # Why the question has no answer, with the remedy.
    error: str | None = None
    # The plugin's.
    version: str | None = None


def encode(message: Question | Answer) -> dict[str, Any]:
    # Other drivers' capabilities may hold anything.
    encoded: dict[str, Any] = msgspec.to_builtins(message, enc_hook=str)
    return encoded


def decode(payload: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(payload, kind)
    except msgspec.ValidationError as error:
        raise BadMessage(
            f"the {kind.__name__.lower()} cannot be read ({str(error)[:200]}); install the same "
            "release of capacity-reporter here and on the schedulers"
        ) from None
