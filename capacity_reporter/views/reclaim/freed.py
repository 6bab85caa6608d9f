"""The most that each finding frees, with nothing counted twice, and how full the disks are then."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.model.object_map import Objects
from capacity_reporter.model.report import Report
from capacity_reporter.survey.written import Written
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.shared_disks import shared_disks
from capacity_reporter.views.reclaim.finding import DisksAfter, Finding, Leftover
from capacity_reporter.views.reclaim.judge import Judgement
from capacity_reporter.views.reclaim.suspects import Suspect

# The largest unit in which BlueStore has allocated by default.
_UNIT_BYTES = 2**16


def freed(judgements: Iterable[Judgement], written: Written) -> dict[Suspect, int | None]:
    by_image: dict[ImageRecord, list[Judgement]] = defaultdict(list)
    found: dict[Suspect, int | None] = {}
    for judgement in judgements:
        if judgement.suspect.leftover is Leftover.FULLY_WRITTEN:
            found[judgement.suspect] = None
        elif judgement.is_held:
            found[judgement.suspect] = 0
        else:
            by_image[judgement.suspect.image].append(judgement)
    for image, own in by_image.items():
        found.update(_of_image(image, own, written))
    return found


def _of_image(
    image: ImageRecord, judgements: Sequence[Judgement], written: Written
) -> Iterator[tuple[Suspect, int | None]]:
    """Its unused snapshots go first, then its others, and then the image."""
    use, counted = written.use(image), 0
    snapshots = {v.suspect.snapshot.id: v for v in judgements if v.suspect.snapshot}
    sure = [id_ for id_, judgement in snapshots.items() if judgement.is_unused]
    shares = use.freed_by(snapshots, first=sure) if use else {}
    for id_, judgement in snapshots.items():
        share = shares[id_] + _map_bytes(judgement.suspect) if use else None
        counted += share or 0
        yield judgement.suspect, share
    for suspect in (
        judgement.suspect for judgement in judgements if not judgement.suspect.snapshot
    ):
        data = written.whole(image)
        # Its header and its id are objects too.
        extra = (len(suspect.snapshots) + 1) * _map_bytes(suspect) + 2 * _UNIT_BYTES
        yield suspect, None if data is None else data + extra - counted


def _map_bytes(suspect: Suspect) -> int:
    """The most that one of the image's object maps takes."""
    found = suspect.description
    size_bytes = max([found.size_bytes, *(snapshot.size_bytes for snapshot in found.snapshots)])
    return (Objects.of(size_bytes, found.object_bytes).map_length // _UNIT_BYTES + 1) * _UNIT_BYTES


def disks_after(report: Report, findings: Sequence[Finding]) -> Iterator[DisksAfter]:
    layout, fill = report.layout, Fill(report.layout)

    def without(gone: Iterable[Finding]) -> Fill:
        sums: Counter[str | None] = Counter()
        for finding in gone:
            if finding.fsid == layout.fsid:
                sums[finding.data_pool] += finding.frees_at_most_bytes or 0
        # Objects count in full, so the sum can be more than the pool has.
        return fill.after(
            {p.id: -min(sums[p.name], round(p.raw_used_bytes / p.overhead)) for p in layout.pools}
        )

    sure, all_ = without(f for f in findings if f.confidence == "unused"), without(findings)
    for disks in shared_disks(report):
        pool = layout.pools_by_name[disks.pools[0]]
        yield DisksAfter(
            name=disks.name,
            fsid=disks.fsid,
            pools=disks.pools,
            fullest_osd_use=disks.fullest_osd_use,
            after_unused=sure.fullest_osd_use(pool),
            after_all=all_.fullest_osd_use(pool),
        )
