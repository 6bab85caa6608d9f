"""From the facts to a plan."""

from collections.abc import Iterator

from capacity_reporter.model.cinder import Volume
from capacity_reporter.settings import service_of
from capacity_reporter.text import some_of
from capacity_reporter.usage.ratios import PoolUsage
from capacity_reporter.views.rebalance.attached import Servers
from capacity_reporter.views.rebalance.backends import Backends, Destination
from capacity_reporter.views.rebalance.balance import Balance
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
from capacity_reporter.views.rebalance.search import Offer, choose
from capacity_reporter.views.rebalance.steps import next_step


def make_plan(facts: Facts, limits: Limits) -> Plan:
    """Decide which volumes to move and where, and say why each that cannot move stays."""
    backends, balance = Backends(facts, limits.drained), Balance.of(facts.reports)
    volumes = {
        volume.id: volume
        for volume in facts.volumes
        if volume.backend and (not limits.drained or service_of(volume.backend) in limits.drained)
    }
    maker = OfferMaker(facts, backends, limits)
    offers: list[Offer] = []
    left: dict[str, Left] = {}
    for volume in volumes.values():
        found = maker.offers(volume)
        if isinstance(found, Left):
            left[volume.id] = found
        else:
            offers += found
    search = choose(balance.with_trash_purged(facts), offers, limits)
    if limits.drained:
        for id_, (_, obstacle) in search.obstacles.items():
            left[id_] = Left(Reason.DOES_NOT_FIT, obstacle.text)
    servers = maker.rules.servers
    moves = tuple(_move(facts, servers, volumes[id_], *move) for id_, move in search.moves.items())
    problems = tuple(_unknown(backends))
    return Plan(
        version_for(moves),
        moves,
        tuple(_pool_changes(facts, backends, balance, search.balance.settled())),
        tuple(_skipped(facts, servers, volumes[id_], why) for id_, why in left.items()),
        tuple(ClosedBackend(*closed) for closed in backends.closed.items()),
        tuple(sorted(limits.drained)),
        limits.target_ratio,
        limits.max_bytes,
        tuple(notes(facts, limits, backends, offers, search)),
        not problems,
        problems,
    )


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
    )


def _pool_changes(
    facts: Facts, backends: Backends, before: Balance, after: Balance
) -> Iterator[PoolChange]:
    for fsid, report in facts.reports.items():
        for pool in report.layout.pools:
            key = fsid, pool.id
            if pool.id in report.counts:
                figures = _figures(before.usage(key)), _figures(after.usage(key))
                yield PoolChange(pool.name, fsid, *figures, backends.problems(key))
            elif pool.may_hold_images:
                yield PoolChange(pool.name, fsid, None, None, backends.problems(key))


def _figures(usage: PoolUsage) -> Figures:
    ratios = usage.ratios()
    return Figures(
        usage.committed_bytes,
        ratios["own_ratio"],
        ratios["storage_ratio"],
        ratios["virtual_usage_ratio"],
    )
