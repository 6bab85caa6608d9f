"""The checks on each side of a move. They only read."""

from capacity_reporter.exception import NotYet
from capacity_reporter.model.cinder import Volume
from capacity_reporter.moving.before_move import FreshFacts
from capacity_reporter.moving.clearance import Clearance, Rechecker
from capacity_reporter.moving.following import FollowedMove
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.plan import Move, Plan
from capacity_reporter.watch.details import with_any_key
from capacity_reporter.watch.driver import OpenedImage

# A clone is `creating`. The others show, in the very last request, a move that has just begun.
_JUST_STARTED = ("creating", "maintenance", "retyping")


class Guard:
    def __init__(self, plan: Plan, surveyor: Surveyor, studies: Studies) -> None:
        self._surveyor, self._sessions = surveyor, surveyor.watcher.sessions
        self._configuration = studies.survey.configuration
        self._fresh = FreshFacts(surveyor, studies)
        self._rechecker = Rechecker(plan, self._open_image, self._count_watchers)
        self._followed: dict[Move, FollowedMove] = {}

    def clear(self, move: Move) -> Clearance:
        """Read the cloud again and check the move, and raise `Objection` if it must not be made.

        The request to Cinder must follow at once.
        """
        facts, cinder = self._fresh.for_move(move), self._surveyor.cinder
        clearance = self._rechecker.clear(move, facts)
        known = {volume.id: volume for volume in facts.volumes}
        followed = FollowedMove(move, clearance, known, self._surveyor, self._configuration)
        # That took several requests. Only these three, and the move's own, are the open window.
        is_same = cinder.volume(move.volume_id) == known[move.volume_id]
        started = cinder.migrating_volumes(with_targets=False)
        started += cinder.volumes_with_status(_JUST_STARTED)
        if not is_same or any(_is_news(each, known.get(each.id), move) for each in started):
            self.forget(move)
            raise NotYet("The cloud changed while the move was being checked.")
        self._followed[move] = followed
        return clearance

    def forget(self, move: Move) -> None:
        self._rechecker.forget(move)

    def followed(self, move: Move) -> FollowedMove:
        """One that has been cleared."""
        return self._followed[move]

    def _open_image(self, fsid: str, pool: str, name: str) -> OpenedImage | None:
        return with_any_key(self._sessions(fsid), lambda key: key.open_image(pool, name))

    def _count_watchers(self, fsid: str, pool: str, name: str) -> int | None:
        return with_any_key(self._sessions(fsid), lambda key: key.count_watchers(pool, name))


def _is_news(volume: Volume, as_checked: Volume | None, move: Move) -> bool:
    """Whether it is a clone of the volume, or a move, that the check has not seen."""
    if volume.source_volume_id == move.volume_id:
        return True
    return volume.is_moving and not (as_checked and as_checked.is_moving)
