"""One line that says where a volume went, and why."""

from collections.abc import Sequence

from capacity_reporter.placement.ranking import Handicap, Ranked
from capacity_reporter.placement.standing import Expired

HANDICAPS = {
    Handicap.NEARLY_FULL: "its disks or its quota are nearly full of written data",
    Handicap.AVOIDED: "it is in avoid_backends",
    Handicap.FAILED: "this create has already failed there",
}
_CANDIDATES_NAMED = 3


def describe(order: Sequence[str], ranking: Sequence[Ranked]) -> str:
    """Name the best candidates with their ratios, and say why the winner won.

    `order` is the scheduler's, the winner first. `ranking` is our weigher's, if it made one.
    """
    ranked = {each.candidate.name: each for each in ranking}
    best = ", ".join(f"{name} {_ratio(ranked.get(name))}" for name in order[:_CANDIDATES_NAMED])
    more = f" and {len(order) - _CANDIDATES_NAMED} more" if len(order) > _CANDIDATES_NAMED else ""
    reason = _reason([ranked[name] for name in order if name in ranked], len(order))
    return f"candidates: {best}{more}" + (f"; {reason}" if reason else "")


def _ratio(ranked: Ranked | None) -> str:
    if ranked is None or ranked.ratio is None:
        return "(no ratio)"
    offset = ranked.candidate.preference.ratio_offset
    notes = [f"offset {offset:+g}"] * bool(offset)
    notes += ["expired"] * isinstance(ranked.candidate.standing, Expired)
    return f"{ranked.ratio:.3f}" + (f" ({', '.join(notes)})" if notes else "")


def _reason(order: Sequence[Ranked], candidates: int) -> str | None:
    """Say why the winner won, or return None if it simply had the lowest ratio."""
    if candidates == 1:
        return "there was no other choice"
    if not order:
        return "Cinder's own weighers decided, as no report is fresh or VirtualUsageWeigher is off"
    winner = order[0]
    if winner.place > min(each.place for each in order):
        return "another weigher outweighed VirtualUsageWeigher"
    # An offset is the operator's doing, so this goes by the ratios without it.
    plain = {
        each.candidate.name: each.ratio - each.candidate.preference.ratio_offset
        for each in order
        if each.ratio is not None
    }
    lowest = min(order, key=lambda each: plain.get(each.candidate.name, float("inf")))
    is_lowest = winner.ratio is not None and lowest is winner
    if not is_lowest and lowest.handicap > winner.handicap:
        return f"{lowest.candidate.name} has a lower ratio, but {HANDICAPS[lowest.handicap]}"
    if winner.ratio is None:
        return "the winner has no fresh report, and Cinder's own weigher puts it first"
    if not is_lowest:
        return "ratio_offsets decided"
    if order[1].ratio == winner.ratio and order[1].handicap == winner.handicap:
        return "own_ratio broke the tie" if order[1].place > winner.place else "it was a tie"
    return None
