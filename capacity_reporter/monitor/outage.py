"""A fault of the monitor's. Its cause may change from survey to survey, and it is one line."""

import logging

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.fault import Fault

LOG = logging.getLogger(__name__)


class Outage(Fault):
    def __init__(self, subject: str, meanwhile: str = "") -> None:
        super().__init__(subject, meanwhile, is_logged=False)

    def begin(self, error: Exception) -> None:
        is_new = not self
        super().begin(error)
        if is_new:
            is_expected = isinstance(error, CapacityReporterError)
            LOG.warning("%s", str(self), exc_info=None if is_expected else error)

    def end(self) -> None:
        if self:
            LOG.info("%s: recovered", self.subject)
        super().end()
