"""What a walk of one pool found."""

from dataclasses import dataclass, field
from typing import NamedTuple

from capacity_reporter.model.fields import Instant, Natural

# How the problem of a namespace that could not be read begins.
UNREAD_NAMESPACE = "namespace"


class Change(NamedTuple):
    """A volume that appeared or changed its size. A size of 0 means that it is gone."""

    size_bytes: Natural
    seen_at: Instant


@dataclass(frozen=True)
class PoolCount:
    image_count: Natural
    provisioned_bytes: Natural
    trash_bytes: Natural
    # By the id of the pool that gets the images' data.
    committed_bytes: dict[int, Natural]
    problems: tuple[str, ...] = ()
    # By volume id: every change that was seen after `changes_since`.
    changes: dict[str, Change] = field(default_factory=dict)
    changes_since: Instant = 0.0
    checked_at: Instant = field(default=0.0, compare=False)
    oldest_read_at: Instant = field(default=0.0, compare=False)
