"""The one order of backends, for the weigher, `explain` and the rebalancer."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.settings import Preference


class Handicap(enum.IntEnum):
    """What puts a backend behind others, whatever its ratio. The higher, the further behind."""

    NONE = 0
    NEARLY_FULL = 1
    AVOIDED = 2
    # Cinder retries a failed create on whichever backend wins again, and a broken one, which
    # stays empty, would win every time.
    FAILED = 3


class Score(NamedTuple):
    """The lowest wins. The ratios are `Standing.rank_key` plus the operator's offset."""

    handicap: Handicap
    ratio: float
    own_ratio: float


class Candidate(NamedTuple):
    name: str
    standing: Standing | Expired | None
    added_bytes: int
    preference: Preference = Preference()
    has_failed: bool = False


class Ranked(NamedTuple):
    candidate: Candidate
    # From 0, the best. Candidates that nothing tells apart share a place.
    place: int
    handicap: Handicap
    # None for a backend that never had a report.
    ratio: float | None


def score(candidate: Candidate) -> Score | None:
    """Return what a backend is ranked by. It is None if it has no numbers, fresh or expired."""
    standing = _numbers(candidate)
    if standing is None:
        return None
    ratio, own_ratio = standing.rank_key(candidate.added_bytes)
    offset = candidate.preference.ratio_offset
    return Score(_handicap(candidate, standing), ratio + offset, own_ratio + offset)


def handicap(candidate: Candidate) -> Handicap:
    return _handicap(candidate, _numbers(candidate))


def _handicap(candidate: Candidate, standing: Standing | None) -> Handicap:
    if candidate.has_failed:
        return Handicap.FAILED
    if candidate.preference.is_avoided:
        return Handicap.AVOIDED
    return Handicap.NEARLY_FULL if standing and standing.is_nearly_full else Handicap.NONE


def has_fresh_report(candidates: Sequence[Candidate]) -> bool:
    return any(isinstance(candidate.standing, Standing) for candidate in candidates)


def needs_cinder_s_weights(candidates: Sequence[Candidate]) -> bool:
    return not (has_fresh_report(candidates) and all(map(_numbers, candidates)))


def rank(candidates: Sequence[Candidate], cinder_weights: Sequence[float] = ()) -> list[Ranked]:
    """Put the backends in order for one request, the best first.

    `cinder_weights`, where the highest wins, are those of Cinder's weigher. A ratio and free
    gigabytes are not on one scale. So the backends start in Cinder's order, and those that have a
    ratio change places among themselves.
    """
    weights = cinder_weights or [0.0] * len(candidates)
    scores = [*map(score, candidates)] if has_fresh_report(candidates) else [None] * len(candidates)
    handicaps = [
        found.handicap if found else _handicap(candidate, None)
        for candidate, found in zip(candidates, scores, strict=True)
    ]
    rated = {index: found for index, found in enumerate(scores) if found}
    order = sorted(rated, key=rated.__getitem__)
    if len(rated) < len(candidates):
        by_score = iter(order)
        cinder_order = sorted(range(len(candidates)), key=weights.__getitem__, reverse=True)
        order = [next(by_score) if scores[index] else index for index in cinder_order]
        order.sort(key=handicaps.__getitem__)

    ranked: list[Ranked] = []
    place, last_merit = -1, None
    for index in order:
        found = scores[index]
        merit = found or (handicaps[index], weights[index])
        place, last_merit = place + (merit != last_merit), merit
        ranked.append(Ranked(candidates[index], place, handicaps[index], found and found.ratio))
    return ranked


def _numbers(candidate: Candidate) -> Standing | None:
    standing = candidate.standing
    return standing.last if isinstance(standing, Expired) else standing
