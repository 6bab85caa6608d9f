"""Asking Ceph and OpenStack again about each thing that seems to be left over.

The images were read before OpenStack's listings, and a service records a thing before it makes its
image. So an image that no listing claims, and that is still there now, is not one being made.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

from capacity_reporter.exception import CloudError, NotInCatalog
from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.names import Kind
from capacity_reporter.survey.value import Recheck, Survey
from capacity_reporter.views.reclaim.finding import OF_VOLUMES
from capacity_reporter.views.reclaim.suspects import Suspects, claimed_ids
from capacity_reporter.watch.details import read_ties

if TYPE_CHECKING:
    from capacity_reporter.reading.surveyor import Surveyor


def recheck(survey: Survey, surveyor: "Surveyor") -> Recheck:
    snapshot_ids: dict[ImageRecord, set[int]] = defaultdict(set)
    unlisted: dict[Kind, set[str]] = defaultdict(set)
    suspects = Suspects(survey)
    for suspect in suspects.volumes(surveyor.idle_days):
        if suspect.leftover in OF_VOLUMES:
            # Only for its watchers: Cinder looks after the clones of what it deletes.
            snapshot_ids[suspect.image] = set()
    for suspect in suspects.leftovers():
        snapshot_ids[suspect.image].update(snapshot.id for snapshot in suspect.snapshots)
        for kind, id_ in suspect.unlisted:
            unlisted[kind].add(id_)
    ties = read_ties(surveyor.watcher.sessions, snapshot_ids)
    gone, problems = set[str](), []
    for kind, ids in unlisted.items():
        try:
            gone |= _gone(surveyor, kind, ids)
        except NotInCatalog:
            gone |= ids
        except CloudError as error:
            problems.append(f"no {kind.value} could be confirmed as gone: {error}")
    found = tuple((image, each) for image, each in ties.items() if each)
    return Recheck(found, frozenset(gone), tuple(problems))


def _gone(surveyor: "Surveyor", kind: Kind, ids: Collection[str]) -> set[str]:
    """A listing may be partial with no error, as Nova's is while a cell is down."""
    if kind is Kind.VOLUME:
        # Cinder cannot be asked for the volume that has a name_id.
        return set(ids) - claimed_ids(surveyor.cinder.volumes())
    if kind is Kind.BACKUP:
        return {id_ for id_ in ids if not surveyor.cinder.has("backups", id_)}
    api = surveyor.nova if kind is Kind.SERVER else surveyor.glance
    return {id_ for id_ in ids if not api.has(f"{kind.value}s", id_)}
