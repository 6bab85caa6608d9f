"""One run of `rebalance --apply`. The command adds the question, the progress and Ctrl-C."""

import math
import time
from collections.abc import Callable, Set
from dataclasses import replace

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.layout import Layout
from capacity_reporter.model.mapping import Crushtool
from capacity_reporter.moving.clearance import check_cloud
from capacity_reporter.moving.copies import STATISTICS_LAG
from capacity_reporter.moving.earlier_moves import EarlierMoves
from capacity_reporter.moving.guard import Guard
from capacity_reporter.moving.mover import BASE_SECONDS, POLL_SECONDS, Mover
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.value import Part
from capacity_reporter.text import some_of
from capacity_reporter.views.losses.room import disk_rooms
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.plan import Move, Plan
from capacity_reporter.views.rebalance.reasons import Reason
from capacity_reporter.views.rebalance.surveyed import facts_of, plan_of
from capacity_reporter.watch.details import with_any_key

# The check before each move reads the rest for that one volume.
PARTS_FOR_A_SAVED_PLAN = frozenset({Part.IMAGES, Part.VOLUMES, Part.BACKENDS, Part.MAPPINGS})

# Of an OSD. Its use wavers by less.
_A_FALL = 0.001


class Run:
    """It reads the cloud when it is made. Its methods are in the order of their use."""

    def __init__(
        self,
        surveyor: Surveyor,
        parts: Set[Part],
        crushtool: Crushtool | None,
        timeout: int | None,
        say: Callable[[str], None],
    ) -> None:
        if not (surveyor.access.config or surveyor.access.host_configs):
            raise ConfigurationError(
                "--apply must know how the backends are set up, and /etc/cinder has no cinder.conf "
                "with an RBD backend that this user may read; give --config-file, or --host-config "
                "HOST=PATH"
            )
        self._surveyor, self._timeout, self._say = surveyor, timeout, say
        self._parts, self._crushtool = parts, crushtool
        self.read()

    def read(self) -> None:
        self._wait_for_earlier_moves()
        self.survey = self._surveyor.read(self._parts)
        self._studies = Studies(self.survey, self._crushtool)
        self._surveyor.test_itself(self.survey)

    def earlier_faults(self) -> list[tuple[str, str]]:
        """Each volume that an earlier move has left unfinished, and how."""
        return list(EarlierMoves(self._surveyor, self.survey).faults())

    def plan(self, limits: Limits) -> Plan:
        return plan_of(self._studies, limits, is_applied=True)

    def check_saved(self, plan: Plan, ignores_hints: bool) -> None:
        check_cloud(plan, facts_of(self.survey, is_applied=True), ignores_hints)

    def mover(self, plan: Plan, parallel: int, on_progress: Callable[[Move, int], None]) -> Mover:
        def on_wait(move: Move, why: str) -> None:
            self._say(f"Waiting to move {move.volume_id}. {why}")

        guard = Guard(plan, self._surveyor, self._studies)
        return Mover(self._surveyor.cinder, guard, parallel, self._timeout, on_wait, on_progress)

    def count_undrained(self, plan: Plan) -> int:
        """The volumes that are still on the backends that the plan empties."""
        volumes = self._surveyor.cinder.volumes() if plan.drained else ()
        return sum(volume.service in plan.drained for volume in volumes)

    def disks_above(self, use: float, has_moved: bool) -> list[str]:
        """Each set that Ceph shows to be fuller than that, with its figure.

        After moves it waits for as long as Ceph's statistics may still fall.
        """
        lowest, deadline = math.inf, time.monotonic()
        while True:
            above = [
                (disks.title, fullest)
                for fsid, report in self.survey.reports.items()
                for disks in disk_rooms(replace(report, layout=self._layout(fsid)))
                if is_above(fullest := disks.shared.fullest_osd_use or 0, use)
            ]
            if has_moved and (total := sum(fullest for _, fullest in above)) < lowest - _A_FALL:
                lowest, deadline = total, time.monotonic() + STATISTICS_LAG.total_seconds()
            if not above or time.monotonic() >= deadline:
                return [f"{title} are {fullest:.0%} full" for title, fullest in above]
            time.sleep(2 * POLL_SECONDS)

    def _layout(self, fsid: str) -> Layout:
        sessions = self._surveyor.watcher.sessions(fsid)
        return with_any_key(sessions, lambda key: key.read_layout(fresh=True))

    def _wait_for_earlier_moves(self) -> None:
        """A volume on its way has two images, which would both count."""
        cinder, seconds = self._surveyor.cinder, self._timeout or BASE_SECONDS
        volumes = [*cinder.migrating_volumes(), *cinder.volumes_with_status(["retyping"])]
        now = cinder.now
        # One that has been under way for longer may never finish, and must not hold up every run.
        moving = sorted(
            {
                volume.id
                for volume in volumes
                if volume.is_moving and not volume.migration_target_of
                if (now - (volume.updated_at or now)).total_seconds() < seconds
            }
        )
        if moving:
            self._say(f"Waiting up to {seconds} s for moves that are under way: {some_of(moving)}.")
        deadline = time.monotonic() + seconds
        for volume_id in moving:
            while time.monotonic() < deadline and (v := cinder.volume(volume_id)) and v.is_moving:
                time.sleep(POLL_SECONDS)


def is_above(use: float, target: float) -> bool:
    """Also in the whole percent that is printed, so that 55% is never said to be above 55%."""
    return min(use, round(use, 2)) > target


def lacks_a_flag(plan: Plan) -> bool:
    """Whether volumes stay only for that. A script must learn that it has stopped doing its job."""
    reasons = (Reason.NOT_CONFIGURED, Reason.HINTS)
    said = {s.explanation for s in plan.skipped} | {b.explanation for b in plan.closed_backends}
    return any(reason.value in said for reason in reasons)
