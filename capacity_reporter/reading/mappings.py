"""Reading where each placement group is."""

from dataclasses import replace

from capacity_reporter.exception import CephError
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.watch.details import Sessions


def with_mappings(survey: Survey, sessions: Sessions) -> Survey:
    """A cluster that does not tell is left out, with a warning: its losses are then unknown."""
    mappings, absences = {}, dict(survey.absences)
    for fsid in survey.reports:
        # The one that read the disks knows whether CRUSH has changed since.
        session = max(sessions(fsid), key=lambda each: each.topology is not None)
        try:
            mappings[fsid] = session.read_mapping()
        except CephError as error:
            absences[Part.MAPPINGS.value] = str(error)
    return replace(survey, mappings=mappings, absences=absences)
