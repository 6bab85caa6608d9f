"""From a survey to the findings of `reclaim`."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from capacity_reporter.model.cinder import Volume
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import IDLE_DAYS, OPTIONAL_SERVICES, OWNER_PARTS, Part, Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.views.holdings.pools import check_pools
from capacity_reporter.views.reclaim.commands import commands, unnameable
from capacity_reporter.views.reclaim.finding import Finding, Leftover, Reclaimable
from capacity_reporter.views.reclaim.freed import disks_after, freed
from capacity_reporter.views.reclaim.judge import Judge, Judgement
from capacity_reporter.views.reclaim.suspects import Suspect, last_change

# What to read, and the part of that which a survey must have.
PARTS = OWNER_PARTS.union(
    {Part.IMAGES, Part.DESCRIPTIONS, Part.SNAPSHOT_USE},
    {Part.VOLUME_SNAPSHOTS, Part.BACKENDS, Part.RECHECK},
)
NEEDED = PARTS.difference(OPTIONAL_SERVICES)
_NOT_JUDGED = {
    Part.COMPUTE: "servers' disks and Glance images with no clone",
    Part.GLANCE_IMAGES: "Glance's images",
    Part.BACKUPS: "backups and their snapshots",
}


def reclaimable(
    survey: Survey, idle_days: int = IDLE_DAYS, pools: Collection[str] = ()
) -> Reclaimable:
    """With `pools`, only what is in them or frees space in them."""
    check_pools(survey, pools)
    judge = Judge(survey)
    found = [
        finding
        for finding in _findings(survey, judge, judge.judgements(idle_days))
        if not pools or finding.pool in pools or finding.data_pool in pools
    ]
    found.sort(
        key=lambda f: (f.frees_at_most_bytes is None, -(f.frees_at_most_bytes or 0), f.pool, f.name)
    )
    problems = [*problems_of(survey, PARTS), *_unjudged(survey, judge.untold_count)]

    def total(confidence: str) -> int:
        return sum(f.frees_at_most_bytes or 0 for f in found if f.confidence == confidence)

    return Reclaimable(
        findings=tuple(found),
        unused_bytes=total("unused"),
        ask_bytes=total("ask"),
        disks=tuple(
            disks for each in survey.reports.values() for disks in disks_after(each, found)
        ),
        problems=tuple(problems),
        complete=not problems,
        counted_at=survey.counted_at,
    )


def _unjudged(survey: Survey, untold_count: int) -> Iterator[str]:
    for part, what in _NOT_JUDGED.items():
        if not survey.has([part]):
            service = OPTIONAL_SERVICES[part]
            yield f"{what} were not judged, since the {service} service was not read"
    if untold_count:
        yield (
            "images and snapshots that were not judged, since Ceph did not list their clones: "
            f"{untold_count:,}; use a key that may read every pool"
        )
    yield from survey.need(survey.recheck).problems


def _findings(survey: Survey, judge: Judge, judgements: list[Judgement]) -> list[Finding]:
    judgements = [replace(v, obstacles=(*unnameable(v.suspect), *v.obstacles)) for v in judgements]
    pools, projects = survey.pool_names, survey.project_names or {}
    sizes, now = freed(judgements, Written(survey)), survey.taken_at.timestamp()

    def finding(judgement: Judgement) -> Finding:
        suspect, addresses = judgement.suspect, survey.addresses
        image, owner, since = suspect.image, suspect.owner, _since(suspect)
        pool = pools[image.pool_key]
        return Finding(
            kind=suspect.leftover.kind,
            pool=pool,
            name=image.name,
            snapshot=suspect.snapshot.name if suspect.snapshot else None,
            confidence="unused" if judgement.is_unused else "ask",
            frees_at_most_bytes=sizes[suspect],
            project_id=(owner.project_id or None) if owner else None,
            commands=commands(judgement, pool, addresses, judge.owners) if addresses else (),
            obstacles=tuple(obstacle.text for obstacle in judgement.obstacles),
            age_seconds=None if since is None else max(0, round(now - since)),
            owner_id=owner.id if owner else None,
            owner_name=owner.name if owner else None,
            project_name=projects.get(owner.project_id) if owner else None,
            namespace=image.namespace,
            data_pool=pools.get(image.data_pool_key),
            fsid=image.fsid,
        )

    return list(map(finding, judgements))


def _since(suspect: Suspect) -> float | None:
    """When it was made, or else when it went to the trash or became idle."""
    found = suspect.description
    if suspect.snapshot:
        return suspect.snapshot.created_at
    if suspect.leftover is Leftover.IDLE_VOLUME and isinstance(suspect.owner, Volume):
        return last_change(suspect.owner, found)
    return found.trashed.moved_at if found.trashed else found.created_at
