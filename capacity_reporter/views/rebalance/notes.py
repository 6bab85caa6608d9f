"""What a plan says besides its moves: why it ends where it does, and what to do next."""

from collections import Counter
from collections.abc import Iterator, Sequence

from capacity_reporter.model.census import PoolKey
from capacity_reporter.text import human_bytes, named, some_of
from capacity_reporter.views.rebalance.backends import Backends
from capacity_reporter.views.rebalance.balance import Balance
from capacity_reporter.views.rebalance.facts import Facts, Limits
from capacity_reporter.views.rebalance.search import TOLERANCE, Offer, Search

_MOST_LIMITS_NAMED = 5


def notes(
    facts: Facts, limits: Limits, backends: Backends, offers: Sequence[Offer], search: Search
) -> Iterator[str]:
    balance = search.balance
    if not search.moves and not search.obstacles and not limits.drained and not limits.target_use:
        yield _why_empty(facts, limits, backends, offers, balance)
    # The last volume that a pool tried is its smallest, or its most costly.
    by_pool = {offer.source: (offer, why) for offer, why in search.obstacles.values()}
    names = {volume.id: volume.name for volume in facts.volumes} if by_pool else {}
    stopped = [
        f"Volume {named(offer.volume_id, names[offer.volume_id])} stays in pool "
        f"{balance.pool(key).name}. {why.text}"
        for key, (offer, why) in by_pool.items()
        if not why.is_limit_of_run
    ]
    yield from stopped[:_MOST_LIMITS_NAMED]
    if ended := next((why for _, why in search.obstacles.values() if why.is_limit_of_run), None):
        yield ended.text + " A second run would get further." * bool(search.moves)
    if facts.configuration.copying_clones is None and search.moves:
        yield (
            "This capture does not say what the backends' rbd_max_clone_depth and the scheduler's "
            "filters are. Either may rule a move out."
        )
    yield from _on_trash(facts, search)
    yield from _on_kinds(limits, [offer for offer, _ in search.moves.values()])


def _on_kinds(limits: Limits, moves: Sequence[Offer]) -> Iterator[str]:
    for new, count in Counter(move.choices.new_type for move in moves).items():
        if new:
            old = some_of([name for name, to in limits.retypes.items() if to == new])
            yield (
                f"Volumes whose type changes from {old} to {new}: {count:,}. Their users will see "
                "the new type, and it counts against their quota of it. Cinder's scheduler picks "
                "the backend, which may be another than the one shown."
            )
    if count := sum(move.is_live for move in moves):
        yield f"Volumes that move while their servers run: {count:,}."
    if full := [move.size_bytes for move in moves if not move.stays_thin and not move.is_printed]:
        yield f"Volumes that may be written in full: {len(full):,}, of {human_bytes(sum(full))}."


def _why_empty(
    facts: Facts, limits: Limits, backends: Backends, offers: Sequence[Offer], balance: Balance
) -> str:
    if not facts.volumes:
        return "Cinder has no volumes."
    if not backends.open:
        return "No backend takes volumes now."
    held = {i.data_pool_key for images in facts.images.values() for i in images}
    counted = {key for key in held if not backends.problems(key)}
    if not counted:
        return "No volume is in a pool that was counted whole."
    open_pools = {to.key for to in backends.open.values()}
    if len(counted | open_pools) == 1:
        return "All volumes are in one pool, and no other pool has a backend that takes volumes."
    if all(_are_alike(balance, key, other) for key in counted for other in open_pools):
        return "These pools share the same disks and have no quota, so a move would change nothing."
    top = max(sorted(counted), key=balance.ratio)
    name, ratio = balance.pool(top).name, balance.ratio(top)
    if limits.target_ratio and ratio <= limits.target_ratio:
        return f"No pool is above the target ratio of {limits.target_ratio:g}."
    if ratio - min(map(balance.ratio, open_pools)) < TOLERANCE:
        if closed := next(filter(backends.may_be_rbd, backends.closed), None):
            return (
                f"No backend that takes volumes has a ratio that is lower by {TOLERANCE} or more. "
                f"{closed} takes none: {backends.closed[closed]}"
            )
        return f"The pools are level: no move would lower a ratio by {TOLERANCE} or more."
    highest = f"Pool {name} has the highest ratio, {ratio:.2f}"
    tops = {key for key in counted if _are_alike(balance, top, key)}
    if not any(offer.source in tops for offer in offers):
        return f"{highest}, but none of its volumes can move."
    return (
        f"{highest}, but each volume that can leave it would take its destination, or a pool on "
        f"the same disks, to within {TOLERANCE} of that or higher."
    )


def _are_alike(balance: Balance, one: PoolKey, other: PoolKey) -> bool:
    """Whether a volume weighs the same on the same disks in both."""
    first, second = balance.pool(one), balance.pool(other)
    return one == other or (
        one[0] == other[0]
        and (first.takes, first.overhead) == (second.takes, second.overhead)
        and not (first.quota_bytes or second.quota_bytes)
    )


def _on_trash(facts: Facts, search: Search) -> Iterator[str]:
    balance = search.balance
    sources = ((facts.images[id_][0], to) for id_, (_, to) in search.moves.items())
    moved = (image for image, to in sources if not to.lists(image))
    pools = {
        image.pool_key
        for image in (*facts.trashed_sources, *moved)
        if image.data_pool_key in balance.keeping_trash
    }
    if not pools:
        return
    names = some_of(sorted(balance.pool(key).name for key in pools))
    held = sum(image.size_bytes for image in facts.trashed_sources)
    yield (
        f"A volume that leaves pool {names} leaves its old image in the trash, as with "
        "rbd_move_to_trash_on_remove. "
        + f"Earlier moves have left {human_bytes(held)} there. "
        * bool(held)
        + "The trash must be purged before the space is free, and the ratios after the plan count "
        "on that. `rbd trash ls POOL` lists the images, and `rbd trash rm POOL/ID` removes one."
    )
    if search.obstacles:
        yield "Once the trash is purged, a second run may get further."
