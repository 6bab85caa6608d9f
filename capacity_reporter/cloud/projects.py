"""The projects' names, which Keystone has and Cinder does not."""

import contextlib
from collections.abc import Iterable

from capacity_reporter.cloud import errors
from capacity_reporter.cloud.login import connect
from capacity_reporter.exception import CloudError


def project_names(cloud: str | None) -> dict[str, str]:
    """By id. Empty if Keystone does not list them: the ids then stand for the names."""
    connection = connect(cloud)
    try:
        with errors.translated():
            return {project.id: project.name for project in connection.identity.projects()}
    except CloudError:
        return {}


def names_of(cloud: str | None, ids: Iterable[str]) -> dict[str, str]:
    """As `project_names`, for only these."""
    connection, names = connect(cloud), {}
    for id_ in ids:
        with contextlib.suppress(CloudError), errors.translated():
            names[id_] = connection.identity.get_project(id_).name
    return names
