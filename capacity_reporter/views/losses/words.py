"""The sentences about a loss that the terminal and the page share."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from capacity_reporter.model.topology import Topology
from capacity_reporter.text import pools_named, some_of
from capacity_reporter.views.losses.aftermath import Aftermath, Outcome
from capacity_reporter.views.losses.by_rules import Changes
from capacity_reporter.views.losses.rows import After, WhatIfRow
from capacity_reporter.views.losses.study import Study
from capacity_reporter.views.losses.worst import Worst

NO_MAPPING = (
    "The placement groups were not read, so the figures are an estimate, and it is unknown whether "
    "data is lost. Read the cluster again, or take a new capture."
)
LABELS = {
    Outcome.DATA_LOST.value: "DATA IS LOST",
    Outcome.IO_STOPS.value: "I/O STOPS",
    Outcome.STAYS_SHORT.value: "STAYS SHORT",
    Outcome.TOO_FULL.value: "TOO FULL",
    Outcome.UNKNOWN.value: "unknown",
    Outcome.RECOVERS.value: "recovers",
}


class Fate(NamedTuple):
    outcome: Outcome
    lost: str
    pools: tuple[str, ...]
    follows: str

    @property
    def text(self) -> str:
        return f"Without {self.lost}, in {pools_named(self.pools)}: {self.follows}."


def fates(
    rows: Sequence[WhatIfRow], topologies: Mapping[str, Topology], asked: Changes
) -> Iterator[Fate]:
    """One sentence for all pools that fare alike in a loss, the worst first."""
    alike = defaultdict(list)
    for row in rows:
        for name, kind, after in row.losses:
            if lost := loss_name(name, kind) if name else " and ".join(asked.without):
                fate = Outcome(after.outcome), after.fullest_osd, bool(after.problems)
                alike[(lost, row.fsid, *fate)].append((row.name, after))
    for key in sorted(alike, key=lambda key: list(Outcome).index(key[2])):
        lost, fsid, outcome, *_ = key
        names, afters = zip(*alike[key], strict=True)
        follows = consequences(afters, topologies[fsid].backfillfull_ratio)
        yield Fate(outcome, lost, names, follows)


def loss_name(name: str, kind: str | None) -> str:
    """`osd.3`, `host3` or `rack b2`."""
    return name if not kind or name.startswith(kind) else f"{kind} {name}"


def consequences(afters: Sequence[After], backfillfull_ratio: float) -> str:
    """All that follows for some pools that fare alike, from their `after`. It has no full stop."""
    outcome = Outcome(afters[0].outcome)

    def count(key: str) -> int | None:
        counts = [getattr(after, key) for after in afters]
        return None if None in counts else sum(counts)

    def groups(key: str) -> str:
        part, whole = count(key), count("pg_count")
        known = part and (f"all {whole:,}" if part == whole else f"{part:,} of {whole:,}")
        return f"{known or 'some'} placement groups"

    lost, inactive = count("lost_pgs"), count("inactive_pgs")
    found = []
    if outcome is Outcome.DATA_LOST:
        found.append(f"data is lost in {groups('lost_pgs')}")
    if outcome is Outcome.IO_STOPS or (inactive or 0) > (lost or 0):
        found.append(f"I/O stops in {groups('inactive_pgs')}, which fall below min_size")
    if outcome is Outcome.STAYS_SHORT or (count("undersized_pgs") and not lost):
        # With no problem, the rule could be kept, but CRUSH goes on choosing what is out.
        until = "is replaced" if afters[0].problems else "is replaced or removed from CRUSH"
        found.append(f"{groups('undersized_pgs')} stay short of a copy until what was lost {until}")
    fullest = max(afters, key=lambda after: after.fullest_osd_use or 0)
    use = fullest.fullest_osd_use or 0
    is_estimate = fullest.remapped_by == "estimate"
    osd = "the fullest OSD" if is_estimate else f"osd.{fullest.fullest_osd}"
    fill = f"{'about ' * is_estimate}{use:.0%} full"
    if use >= backfillfull_ratio:
        found.append(f"{osd} would be {fill}, and Ceph stops backfill at {backfillfull_ratio:.0%}")
    elif outcome is Outcome.TOO_FULL:
        found.append("the quota is full")
    elif outcome is Outcome.RECOVERS:
        found.append(f"Ceph recovers, and {osd} ends {fill}")
    if outcome is Outcome.UNKNOWN:
        found.append(
            f"it is unknown whether Ceph recovers, as {_doubt(afters, backfillfull_ratio)}"
        )
    elif lost is None and outcome is not Outcome.DATA_LOST:
        found.append("it is unknown whether data is lost")
    return "; ".join(found)


def _doubt(afters: Sequence[After], backfillfull_ratio: float) -> str:
    def is_unknown(key: str) -> bool:
        return any(getattr(after, key) is None for after in afters)

    if is_unknown("pg_count"):
        return "the placement groups were not read"
    if is_unknown("lost_pgs"):
        return "the copies that are left may not hold all of the data"
    if is_unknown("inactive_pgs"):
        return "a stretched pool stops without a copy in each site, unless Ceph gives that site up"
    if is_unknown("undersized_pgs"):
        return "CRUSH may not find a place for every copy"
    return f"the estimate is too near the backfillfull ratio of {backfillfull_ratio:.0%}"


def on_study(study: Study) -> Iterator[str]:
    if study.why_estimated:
        yield f"Where the data goes is an estimate, as {study.why_estimated}."
    elif msr := [study.report.layout.pools_by_id[id_].name for id_ in study.groups.with_msr_rule]:
        yield (
            f"Where the data of {pools_named(sorted(msr))} goes is an estimate, as "
            "capacity-reporter cannot yet put an MSR rule to crushtool."
        )
    if away := sorted(study.groups.away):
        names = some_of([f"osd.{osd}" for osd in away])
        yield f"Down but not out: {names}. Copies there are counted as missing, and as coming back."
    if study.groups.mapping.has_noout:
        yield "The flag noout is set, so recovery begins only once you mark the OSDs out yourself."


def on_search(study: Study, worst: Worst) -> Iterator[str]:
    if worst.unchecked:
        yield (
            f"To save time, {worst.unchecked:,} of the losses that come near these were estimated, "
            "and not checked with crushtool. Check any one with --without."
        )
    yield from _on_racks(study, [loss.name for loss, _ in worst.domains.values()])


def on_change(study: Study, changes: Changes, after: Aftermath) -> Iterator[str]:
    yield from _on_racks(study, changes.without)
    pools = study.report.layout.pools_by_id
    others = [id_ for id_ in after.damage if after.lost and not pools[id_].may_hold_images]
    if lost := [pools[id_].name for id_ in others if after.damage[id_].lost.at_least]:
        yield f"Data is also lost where there are no RBD images: in {pools_named(lost)}."
    if changes.add_like:
        yield "With new disks, the ratios are those after the balancer has evened the data out."


def _on_racks(study: Study, names: Sequence[str]) -> Iterator[str]:
    types = study.groups.mapping.crush.types
    large = types[types.index("rack") :] if "rack" in types else ()
    if any(b.type in large and b.name in names for b in study.topology.buckets.values()):
        yield (
            "By default Ceph marks no whole rack out, nor anything larger. The figures are for "
            "after you have done so."
        )
