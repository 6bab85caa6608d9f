"""One survey after another, and what each leaves behind for the metrics."""

import gc
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from prometheus_client.core import Metric

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.monitor import gauges
from capacity_reporter.monitor.outage import Outage
from capacity_reporter.monitor.records import Records
from capacity_reporter.monitor.state import StateDirectory
from capacity_reporter.page.render import render
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.reading.memory import Memory
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.gaps import failed_reads
from capacity_reporter.survey.value import CEPH_PARTS, Part, Survey, utc_now
from capacity_reporter.views import overview
from capacity_reporter.views.forecast.cluster import Options
from capacity_reporter.views.forecast.history import Reading, readings_of
from capacity_reporter.views.growth.changes import Marks
from capacity_reporter.views.growth.top import Growth
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.verdict.judge import Assessment


class Monitor:
    """Another thread may read its attributes at any time. Each is replaced, and never changed."""

    def __init__(self, access: Access, state: StateDirectory, options: Options) -> None:
        self._memory, self._options, self.state = Memory(), options, state
        self._surveyor = Surveyor(access, memory=self._memory)
        self.records = Records(self._surveyor)
        self.faults = {
            "ceph": Outage("reading Ceph", "What it last gave stays in use."),
            "openstack": self.records.fault,
            "state_dir": state.fault,
            "captures": state.history_fault,
            "survey": Outage("the survey"),
        }
        self.of_disks: Sequence[Metric] = ()
        self.of_projects: Sequence[Metric] = ()
        self.is_complete, self.duration_seconds, self.survey_count = False, 0.0, 0
        # When the disks, and when all the images, were last read.
        self.surveyed_at: datetime | None = None
        self.images_read_at: datetime | None = None
        self.turned_at = time.monotonic()
        self._last: Marks | None = None
        self._a_month_ago: tuple[datetime, Marks] | None = None
        self._cinder: overview.CinderFacts | None = None

    def run(self, interval: float, stopping: threading.Event) -> None:
        """A survey that takes longer than the interval is followed by a rest of a tenth of it."""
        while not stopping.is_set():
            self.turned_at = started = time.monotonic()
            with self.faults["survey"].contained():
                self.survey()
            if self.faults["survey"]:
                self.is_complete = False
            # A survey refers to itself, through its owners.
            gc.collect()
            self.duration_seconds = time.monotonic() - started
            self.survey_count += 1
            stopping.wait(max(interval / 10, interval - self.duration_seconds))

    def survey(self) -> None:
        readings = self.state.readings()
        month_ago = self._marks_of_a_month_ago(readings)
        listing = self.records.parts_due
        is_whole = bool(listing) or not self._surveyor.access.has_login
        takes_capture = is_whole and self.state.lacks_a_capture(utc_now().date())
        if takes_capture and not any(self.faults.values()):
            self._memory.doubt_all()
        survey = self._surveyor.read(CEPH_PARTS | listing, keeps_going=True)
        self.faults["ceph"].set(next(failed_reads(survey, CEPH_PARTS), None))
        if not survey.reports:
            self.is_complete = False
            self.state.write(None, utc_now())
            return
        if listing:
            self.records.take_listing(survey)
        if takes_capture:
            self.state.add_capture(survey, not (self.faults["ceph"] or self.records.fault))
        page = None
        try:
            page = self._judge(self.records.added_to(survey, not listing), readings, month_ago)
        finally:
            self.state.write(page, utc_now())

    def _judge(self, survey: Survey, readings: list[Reading], month_ago: Marks | None) -> str:
        """Replace the metrics, and return the page."""
        readings += readings_of(survey, is_present=True)
        has_images = survey.has([Part.DESCRIPTIONS])
        closeups = self._memory.closeups if has_images else {}
        is_later = self._last and self._last.taken_at < survey.taken_at
        growth = Growth(self._last, survey, closeups) if self._last and is_later else None
        with crushtool() as tool:
            studies = Studies(survey, tool)
            assessment = Assessment(studies, readings, self._options, utc_now())
            self.of_disks = gauges.families(gauges.of_disks(assessment, growth))
            self.surveyed_at, self._last = survey.taken_at, Marks.of(survey)
            if has_images and not survey.faults:
                self.images_read_at = survey.taken_at
                if survey.volumes is not None:
                    self.of_projects = gauges.families(gauges.of_projects(survey))
            # An audit or a plan needs OpenStack's listing to be as new as Ceph's.
            whole = overview.overview_of(studies, assessment, month_ago)
        self._cinder = whole.cinder or self._cinder
        old = [str(fault) for fault in (self.records.fault, self.state.history_fault) if fault]
        if self.records.fault and self.records.listed_at:
            old.append(f"the owners are those of {self.records.listed_at:%Y-%m-%d %H:%M} UTC")
        whole = replace(whole, cinder=self._cinder, failures=[*whole.failures, *old])
        self.is_complete = not whole.problems
        return render(whole)

    def _marks_of_a_month_ago(self, readings: Sequence[Reading]) -> Marks | None:
        """They are read while no survey is in memory, and only once a day."""
        if not (reading := overview.a_month_before(readings, utc_now())):
            return None
        if not self._a_month_ago or self._a_month_ago[0] != reading.taken_at:
            self._a_month_ago = None
            try:
                self._a_month_ago = reading.taken_at, Marks.of(reading.open())
            except CapacityReporterError as error:
                self.state.history_fault.begin(error)
                return None
            gc.collect()
        return self._a_month_ago[1]
