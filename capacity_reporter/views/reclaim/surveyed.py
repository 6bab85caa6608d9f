"""From a survey to the findings of `reclaim`."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timezone

from capacity_reporter.model.cinder import Volume
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import OPTIONAL_SERVICES, OWNER_PARTS, Part, Survey
from capacity_reporter.survey.written import Written
from capacity_reporter.views.holdings.pools import check_pools, images_in
from capacity_reporter.views.reclaim.commands import commands, commands_to_free_now, waits_in_trash
from capacity_reporter.views.reclaim.finding import (
    IN_OPENSTACK,
    Confidence,
    Finding,
    Leftover,
    Reclaimable,
)
from capacity_reporter.views.reclaim.freed import disks_after, freed, gains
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


class Leftovers:
    """What could be freed. The sums come without the words for each finding, which take longer."""

    def __init__(
        self,
        survey: Survey,
        idle_days: int,
        pools: Collection[str] = (),
        is_unused_only: bool = False,
    ) -> None:
        """With `pools`, only what is in them or frees space in them."""
        check_pools(survey, pools)
        self._survey, self._judge = survey, Judge(survey)
        self._judgements = self._judge.judgements(idle_days)
        self._sizes = freed(self._judgements, Written(survey))
        if pools:
            shown = set(images_in(survey, pools, by_data=True))
            self._judgements = [each for each in self._judgements if each.suspect.image in shown]
        self._waiting = [each for each in self._judgements if each.confidence == "waiting"]
        self._judgements = [each for each in self._judgements if each.confidence != "waiting"]
        if is_unused_only:
            self._judgements = [each for each in self._judgements if each.is_unused]
        removable = itertools.filterfalse(self._judge.is_blocked, self._waiting)
        self.gains = gains([*self._judgements, *removable], self._sizes)
        backend_pools = survey.need(survey.backends).pools
        self._keeping_trash = {(p.fsid, p.id) for p in backend_pools if p.options.removes_to_trash}

    def sizes_by_kind(self) -> dict[tuple[Confidence, str], list[int | None]]:
        """What each finding frees at most."""
        sizes = defaultdict(list)
        for each in self._judgements:
            sizes[each.confidence, each.suspect.leftover.kind].append(self._sizes[each.suspect])
        return sizes

    def reclaimable(self, limit: int | None = None) -> Reclaimable:
        """With only that many of the largest findings. The totals still have them all."""
        survey, judge, sizes = self._survey, self._judge, self._sizes

        def order(each: Judgement) -> tuple[float, str, str]:
            size, image = sizes[each.suspect], each.suspect.image
            return (
                math.inf if size is None else -size,
                survey.pool_names[image.pool_key],
                image.name,
            )

        def largest(judgements: Sequence[Judgement]) -> tuple[Finding, ...]:
            first = heapq.nsmallest(limit or len(judgements), judgements, order)
            return tuple(
                _finding(survey, judge, j, sizes[j.suspect], self._later(j)) for j in first
            )

        later = Counter[bool]()
        for each in self._judgements:
            later[each.is_unused] += self._later(each) or 0
        problems = [*problems_of(survey, PARTS), *_unjudged(survey, judge.untold_count)]
        return Reclaimable(
            findings=largest(self._judgements),
            unused_bytes=sum(gain.unused_bytes for gain in self.gains.values()),
            ask_bytes=sum(gain.ask_bytes for gain in self.gains.values()),
            disks=tuple(
                disks for each in survey.reports.values() for disks in disks_after(each, self.gains)
            ),
            problems=tuple(problems),
            complete=not problems,
            counted_at=survey.counted_at,
            unused_later_bytes=later[True],
            ask_later_bytes=later[False],
            waiting=largest(self._waiting),
            waiting_bytes=sum(sizes[each.suspect] or 0 for each in self._waiting),
        )

    def _later(self, judgement: Judgement) -> int | None:
        """The part of what it frees that the trash keeps for now."""
        suspect = judgement.suspect
        if not (size := self._sizes[suspect]) or suspect.snapshot:
            return size and 0
        if suspect.leftover in IN_OPENSTACK:
            return size * (suspect.image.pool_key in self._keeping_trash)
        if not waits_in_trash(suspect):
            return 0
        # The snapshots of an unused image are removed before it goes there.
        in_snapshots = (
            Written(self._survey).in_snapshots(suspect.image) if judgement.is_unused else 0
        )
        return max(0, size - (in_snapshots or 0))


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


def _finding(
    survey: Survey, judge: Judge, judgement: Judgement, size: int | None, later: int | None
) -> Finding:
    suspect, pools = judgement.suspect, survey.pool_names
    image, owner, since = suspect.image, suspect.owner, _since(suspect)
    pool, obstacles = pools[image.pool_key], list(judge.obstacles(suspect, judgement.clones))
    lines = forced = tuple[str, ...]()
    entry = suspect.description.trashed
    if survey.addresses and not any(obstacle.blocks for obstacle in obstacles):
        lines = commands(judgement, pool, survey.addresses, survey.owners)
        forced = commands_to_free_now(judgement, pool, survey.addresses)
    return Finding(
        kind=suspect.leftover.kind,
        pool=pool,
        name=image.name,
        snapshot=suspect.snapshot.name if suspect.snapshot else None,
        confidence=judgement.confidence,
        frees_at_most_bytes=size,
        project_id=(owner.project_id or None) if owner else None,
        commands=lines,
        obstacles=tuple([obstacle.text for obstacle in obstacles]),
        age_seconds=None if since is None else max(0, round(survey.taken_at.timestamp() - since)),
        owner_id=owner.id if owner else None,
        owner_name=owner.name if owner else None,
        project_name=(survey.project_names or {}).get(owner.project_id) if owner else None,
        namespace=image.namespace,
        data_pool=pools.get(image.data_pool_key),
        fsid=image.fsid,
        frees_later_bytes=later,
        commands_to_free_now=forced,
        deferred_until=datetime.fromtimestamp(entry.deferred_until, timezone.utc)
        if entry
        else None,
    )


def _since(suspect: Suspect) -> float | None:
    """When it was made, or else when it went to the trash or became idle."""
    found = suspect.description
    if suspect.snapshot:
        return suspect.snapshot.created_at
    if suspect.leftover is Leftover.IDLE_VOLUME and isinstance(suspect.owner, Volume):
        return last_change(suspect.owner, found)
    return found.trashed.moved_at if found.trashed else found.created_at
