"""From the facts to a plan."""

from collections.abc import Iterable, Iterator, Mapping, Set

from capacity_reporter.model.census import PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.text import some_of
from capacity_reporter.views.rebalance.attached import Servers
from capacity_reporter.views.rebalance.backends import Backends, Destination
from capacity_reporter.views.rebalance.balance import Balance, Shift
from capacity_reporter.views.rebalance.ceiling import UNKNOWN, Ceiling
from capacity_reporter.views.rebalance.facts import Facts, Limits
from capacity_reporter.views.rebalance.notes import notes
from capacity_reporter.views.rebalance.offers import OfferMaker
from capacity_reporter.views.rebalance.plan import (
    ClosedBackend,
    Figures,
    Move,
    Plan,
    PoolChange,
    Skipped,
    migrate_command,
    version_for,
)
from capacity_reporter.views.rebalance.qos import qos_seconds
from capacity_reporter.views.rebalance.reasons import Left, Reason
from capacity_reporter.views.rebalance.relief import relieve
from capacity_reporter.views.rebalance.relief_notes import on_recovery, on_relief
from capacity_reporter.views.rebalance.search import Offer, Search, choose
from capacity_reporter.views.rebalance.steps import next_step


def make_plan(facts: Facts, limits: Limits, freed: Mapping[PoolKey, int] | None = None) -> Plan:
    """Decide which volumes to move and where, and say why each that cannot move stays.

    With `freed`, it plans for the time when the pools have lost that many written bytes.
    """
    before = Balance.of(facts.reports).after(Shift(k, 0, -n) for k, n in (freed or {}).items())
    start, ceiling = before.settled().with_trash_purged(facts), Ceiling(facts, limits.target_use)
    target = limits.target_use if limits.relieves_disks else None
    relieved = {key for key in start.on_same_disks if target and start.is_above(key, target)}
    backends = Backends(facts, limits.drained, relieved)
    volumes = {volume.id: volume for volume in _concerned(facts, limits, relieved)}
    maker = OfferMaker(facts, backends, limits, start.keeping_trash)
    offers: list[Offer] = []
    left: dict[str, Left] = {}
    for volume in volumes.values():
        found = maker.offers(volume)
        if isinstance(found, Left):
            left[volume.id] = found
        else:
            offers += found
    search = (relieve if target else choose)(start, offers, limits, ceiling)
    if limits.drained or target:
        for id_, (_, obstacle) in search.obstacles.items():
            left[id_] = Left(Reason.DOES_NOT_FIT, obstacle.text)
    servers, gained = maker.rules.servers, +search.gained_bytes
    moves = tuple(_move(facts, servers, volumes[id_], *move) for id_, move in search.moves.items())
    problems = tuple(_unknown(backends))
    problems += (UNKNOWN,) * any(ceiling.is_unknown(start, key) for key in gained)
    filled = start.after(_likely_shifts(facts, search))
    past = tuple(_past_recovery(facts, start, gained)) if limits.target_use else ()
    return Plan(
        version_for(moves, limits.target_use),
        moves,
        tuple(_pool_changes(facts, backends, before, search.balance.settled(), filled)),
        tuple(_skipped(facts, servers, volumes[id_], why) for id_, why in left.items()),
        tuple(ClosedBackend(*closed) for closed in backends.closed.items()),
        tuple(sorted(limits.drained)),
        limits.target_ratio,
        limits.max_bytes,
        (
            *(on_relief(facts, search, left, target) if target else ()),
            *notes(facts, limits, backends, offers, search),
            *(on_recovery(past) if past else ()),
        ),
        not problems,
        problems,
        limits.target_use,
        past,
    )


def _concerned(facts: Facts, limits: Limits, relieved: Set[PoolKey]) -> Iterable[Volume]:
    placed = (volume for volume in facts.volumes if volume.backend)
    if limits.drained:
        return (volume for volume in placed if volume.service in limits.drained)
    if not limits.relieves_disks:
        return placed
    own = (v for v in placed if any(i.data_pool_key in relieved for i in facts.images[v.id]))
    # A project's quota of a new type is spent in this order.
    return sorted(own, key=lambda volume: -facts.freed_bytes(facts.images[volume.id][0]))


def _likely_shifts(facts: Facts, search: Search) -> Iterator[Shift]:
    """The search keeps to its limits with whole objects. These go by what Ceph has allocated."""
    for id_, (offer, to) in search.moves.items():
        [image] = facts.images[id_]
        if offer.copy_bytes and (found := facts.description(image)):
            freed = facts.freed_bytes(image)
            holes = (found.written_bytes or 0) - freed if offer.stays_thin else 0
            yield Shift(offer.source, 0, -freed)
            yield Shift(to.key, 0, offer.copy_bytes - holes)


def _past_recovery(facts: Facts, start: Balance, gained: Mapping[PoolKey, int]) -> Iterator[str]:
    usual = Ceiling(facts, None)
    for key, size_bytes in gained.items():
        others = {each: size for each, size in gained.items() if each != key}
        if usual.room(start, key, size_bytes, others).size_bytes < size_bytes:
            yield start.pool(key).name


def _unknown(backends: Backends) -> Iterator[str]:
    if names := backends.undescribed():
        yield (
            f"no cinder.conf that was read describes {some_of(names)}, so --apply moves nothing "
            "to or from there; give --config-file, or --host-config HOST=PATH for another host's"
        )


def _move(facts: Facts, servers: Servers, volume: Volume, offer: Offer, to: Destination) -> Move:
    [image] = facts.images[volume.id]
    description, new_type = facts.description(image), offer.choices.new_type
    server = servers.having(volume) if offer.is_live else None
    return Move(
        volume_id=volume.id,
        source=volume.backend or "",
        destination=to.name,
        size_bytes=volume.size_bytes,
        written_bytes=description.written_bytes if description else None,
        copy_bytes=offer.copy_bytes,
        project_id=volume.project_id,
        volume_name=volume.name,
        command=migrate_command(volume.id, to.host) if offer.is_printed else None,
        qos_seconds=qos_seconds(facts, image, to, offer.peak_bytes),
        server_id=server.id if server else None,
        compute_host=server.host if server else None,
        volume_type=volume.volume_type if new_type else None,
        new_volume_type=new_type,
        stays_thin=offer.stays_thin,
        project_name=facts.project_names.get(volume.project_id, ""),
        server_name=holder.name if (holder := servers.having(volume)) else "",
    )


def _skipped(facts: Facts, servers: Servers, volume: Volume, left: Left) -> Skipped:
    return Skipped(
        volume_id=volume.id,
        project_id=volume.project_id,
        source=volume.backend or "",
        size_bytes=volume.size_bytes,
        reason=left.reason.name.lower(),
        explanation=left.reason.value,
        detail=left.detail,
        volume_name=volume.name,
        next_step=next_step(facts, volume, left, servers.having(volume)),
        project_name=facts.project_names.get(volume.project_id, ""),
    )


def _pool_changes(
    facts: Facts, backends: Backends, before: Balance, after: Balance, filled: Balance
) -> Iterator[PoolChange]:
    for fsid, report in facts.reports.items():
        for pool in report.layout.pools:
            key = fsid, pool.id
            if pool.id in report.counts:
                figures = _figures(key, before, before), _figures(key, after, filled)
                moved_in = filled.fill(key).added_bytes(pool) - before.fill(key).added_bytes(pool)
                yield PoolChange(pool.name, fsid, *figures, backends.problems(key), moved_in)
            elif pool.may_hold_images:
                yield PoolChange(pool.name, fsid, None, None, backends.problems(key))


def _figures(key: PoolKey, provisioned: Balance, written: Balance) -> Figures:
    usage = provisioned.usage(key)
    ratios = usage.ratios()
    return Figures(
        usage.committed_bytes,
        ratios["own_ratio"],
        ratios["storage_ratio"],
        ratios["virtual_usage_ratio"],
        written.fill(key).fullest_osd_use(usage.pool),
    )
