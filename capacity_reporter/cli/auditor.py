"""Kept for programs that call it. `api.audit` does the same from a survey."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from capacity_reporter.cli._source import access_of
from capacity_reporter.cloud.records import Volume
from capacity_reporter.planning._audited import audit_document
from capacity_reporter.survey._backends import backend_homes
from capacity_reporter.survey._reading import Surveyor, survey_of
from capacity_reporter.survey._second_look import look_again
from capacity_reporter.survey._value import CinderBackends, Configuration
from capacity_reporter.watch.details import Sessions
from capacity_reporter.watch.snapshot import Snapshot

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder


def run_audit(
    arguments: argparse.Namespace,
    cinder: "Cinder",
    sessions: Sessions,
    first: Snapshot,
    volumes: Sequence[Volume],
) -> dict[str, Any]:
    """`audit`'s JSON document. `volumes` must have been listed after `first` was counted."""
    access, catalog = access_of(arguments), cinder.catalog()
    configuration = Configuration(access.name_template())
    survey = survey_of(first, configuration)
    backends = CinderBackends(catalog, homes=backend_homes(survey, catalog, {}))
    survey = replace(survey, volumes=tuple(volumes), backends=backends)
    surveyor = Surveyor(access)
    return audit_document(
        look_again(survey, lambda: surveyor.count(configuration), sessions, cinder)
    )
