"""Whether a destination has room for a move now, with all else that is on its way there."""

from collections import Counter
from collections.abc import Sequence

from capacity_reporter.exception import NotYet, Objection
from capacity_reporter.model.census import PoolKey
from capacity_reporter.moving.copies import Copy
from capacity_reporter.text import some_of
from capacity_reporter.views.rebalance.backends import Destination
from capacity_reporter.views.rebalance.balance import Balance, Shift
from capacity_reporter.views.rebalance.ceiling import Ceiling, gained_bytes

_NO_ROOM = "Its destination cannot take it now."


def check_room(
    balance: Balance,
    to: Destination,
    shifts: tuple[Shift, Shift],
    peak_bytes: int,
    is_thick: bool,
    others: Sequence[Copy],
    target_ratio: float | None,
    ceiling: Ceiling,
) -> None:
    """Raise `Objection` unless the destination has room for the move beside the other copies.

    It is a `NotYet` if waiting may help.
    """
    leaving, size_bytes = shifts[0], shifts[1].size_bytes
    sharing = balance.on_same_disks[to.key]
    near = [copy for copy in others if copy.key is None or copy.key in sharing]
    crowded = balance.after(Shift(c.key or to.key, c.uncounted_bytes, 0) for c in near)
    filled = balance.after(Shift(c.key or to.key, 0, c.copy_bytes) for c in near)
    by_filter = crowded.filter_refusal(to, size_bytes, is_thick)
    if by_filter and not crowded.filter_refusal(balance.as_next_reported(to), size_bytes, is_thick):
        raise NotYet(f"{_NO_ROOM} {by_filter} The backend's next report should raise that.")
    refusal = by_filter or filled.written_refusal(to, peak_bytes)
    if not refusal:
        arriving = Counter[PoolKey]()
        for copy in near:
            arriving[copy.key or to.key] += copy.copy_bytes
        spare = peak_bytes - shifts[1].written_bytes
        refusal = ceiling.refusal(filled, to.key, [gained_bytes(balance, *shifts)], spare, arriving)
    # What has just been copied or removed changes these, once Ceph's statistics show it.
    may_pass = bool(refusal) and any(copy.is_worth_waiting_for for copy in near)
    refusal = refusal or crowded.ratio_refusal(to, size_bytes, [leaving])
    if not refusal and target_ratio:
        refusal = crowded.target_refusal(crowded.after(shifts), to, target_ratio)
    if not refusal:
        return
    if near:
        ids = some_of(sorted({copy.volume_id for copy in near}), most=3)
        refusal += (
            f" That counts the copies of {ids}, which are under way or have just ended, so a later "
            "run may get further."
        )
    may_pass |= any(copy.key is None for copy in near)
    raise (NotYet if may_pass else Objection)(f"{_NO_ROOM} {refusal}")
