"""The rows of `what-if`, under the names that its JSON has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PoolState:
    committed_bytes: int | None
    quota_bytes: int | None
    room_bytes: int
    available_bytes: int | None
    own_ratio: float | None
    storage_ratio: float | None
    virtual_usage_ratio: float | None
    limiting_osd: int | None
    placement: str | None
    # How full the fullest of its OSDs is with today's written data, as `ceph osd df` would say.
    fullest_osd_use: float | None
    # Whether every copy of today's data has a place, on OSDs that Ceph would still backfill to.
    recoverable: bool
    problems: tuple[str, ...]


@dataclass(frozen=True)
class After(PoolState):
    remapped_by: str
    lost_pgs: int | None
    inactive_pgs: int | None
    undersized_pgs: int | None
    pg_count: int | None
    outcome: str
    fullest_osd: int | None
    fullest_osd_use_if_balanced: float | None


@dataclass(frozen=True, kw_only=True)
class WhatIfRow:
    """A pool that could not be read has no counts and no ratios."""

    name: str
    before: PoolState
    after: After
    fsid: str
    # These are None unless the question was for the worst losses.
    worst_loss: str | None
    worst_loss_type: str | None
    storage_ratio_if_balanced: float | None
    complete: bool
    problems: tuple[str, ...]
    # As are these, and also where Ceph would backfill no loss.
    worst_backfilled_loss: str | None
    worst_backfilled_loss_type: str | None
    after_backfilled: After | None

    @property
    def losses(self) -> list[tuple[str | None, str | None, After]]:
        """The name, the type and the `after` of each of its answers."""
        found = [(self.worst_loss, self.worst_loss_type, self.after)]
        if self.after_backfilled and self.worst_backfilled_loss != self.worst_loss:
            loss = self.worst_backfilled_loss, self.worst_backfilled_loss_type
            found.append((*loss, self.after_backfilled))
        return found


@dataclass(frozen=True)
class WhatIf:
    pools: list[WhatIfRow]
    # What limits the answer, and what it takes for granted.
    notes: list[str]
    problems: list[str]
