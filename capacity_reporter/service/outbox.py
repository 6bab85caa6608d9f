"""Keeps each message small, however many volumes have changed lately.

A scheduler joins the changes of successive reports, so each must be sent at least once, with the
count that includes it. As many older ones as fit go along, for a scheduler that missed a report.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from capacity_reporter.model.count import PoolCount
from capacity_reporter.model.report import Report

# About 120 kB, and more than one pool's log can hold.
MAX_CHANGES_PER_MESSAGE = 1500


class Outbox:
    """Cuts reports down to the size of a message, and remembers which changes it has sent."""

    def __init__(self) -> None:
        # By fsid and pool id: when the newest change that was sent was seen.
        self._sent_until: dict[tuple[str, int], float] = {}

    def parts(self, report: Report) -> Iterator[Report]:
        """One report, or after a storm of changes several, each with some of the pools' counts.

        A part counts as sent once the next one is asked for.
        """
        fsid, counts = report.layout.fsid, report.counts
        batch: dict[int, int] = {}
        batches, filled = [batch], 0
        for pool_id, count in counts.items():
            sent_until = self._sent_until.get((fsid, pool_id), -1)
            unsent = sum(change.seen_at > sent_until for change in count.changes.values())
            if filled + unsent > MAX_CHANGES_PER_MESSAGE:
                batches.append(batch := {})
                filled = 0
            (batch if unsent else batches[0])[pool_id] = unsent
            filled += unsent
        for batch in batches:
            kept = _with_history(batch, counts)
            yield replace(report, counts={id_: _newest(counts[id_], kept[id_]) for id_ in batch})
            for pool_id in batch:
                if changes := counts[pool_id].changes:
                    self._sent_until[fsid, pool_id] = next(reversed(changes.values())).seen_at


def _with_history(unsent: dict[int, int], counts: dict[int, PoolCount]) -> dict[int, int]:
    """How many changes of each pool to send, with the spare places shared equally."""
    kept, spare = {}, MAX_CHANGES_PER_MESSAGE - sum(unsent.values())
    older = {id_: len(counts[id_].changes) - number for id_, number in unsent.items()}
    for done, pool_id in enumerate(sorted(older, key=older.__getitem__)):
        extra = min(older[pool_id], spare // (len(older) - done))
        kept[pool_id], spare = unsent[pool_id] + extra, spare - extra
    return kept


def _newest(count: PoolCount, number: int) -> PoolCount:
    if (left_out := len(count.changes) - number) <= 0:
        return count
    (_, last_left_out), *kept = itertools.islice(count.changes.items(), left_out - 1, None)
    return replace(count, changes=dict(kept), changes_since=last_left_out.seen_at)
