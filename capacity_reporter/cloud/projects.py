"""The projects' names, which Keystone has and Cinder does not."""

from typing import Any

import openstack

from capacity_reporter.cloud import errors
from capacity_reporter.cloud.records import CloudError


def project_names(cloud: str | None) -> dict[str, str]:
    """By id. Empty if Keystone does not list them: the ids then stand for the names."""
    with errors.reading_settings():
        connection: Any = openstack.connect(cloud=cloud, app_name="capacity-reporter")
        connection.session.timeout = connection.session.timeout or 60
    try:
        with errors.translated():
            return {project.id: project.name for project in connection.identity.projects()}
    except CloudError:
        return {}
