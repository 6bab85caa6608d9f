"""Logging in to OpenStack."""

import os
from typing import Any

import openstack

from capacity_reporter.cloud import errors
from capacity_reporter.exception import ConfigurationError

# Above Cinder's own rpc_response_timeout, so that its error is the one that is shown.
_DEFAULT_TIMEOUT_SECONDS = 120


def connect(cloud: str | None) -> Any:
    """An openstacksdk connection. Nothing is sent until it is used."""
    with errors.reading_settings():
        connection: Any = openstack.connect(cloud=cloud, app_name="capacity-reporter")
        settings = connection.config.config
        if "password" in settings["auth_type"] and not settings["auth"].get("password"):
            # Horizon's clouds.yaml has none. `openstack` looks here, and openstacksdk does not.
            if not (password := os.environ.get("OS_PASSWORD")):
                raise ConfigurationError(
                    "the OpenStack login has no password; set OS_PASSWORD, or add it to "
                    "clouds.yaml or secure.yaml"
                )
            auth = {**settings["auth"], "password": password}
            connection = openstack.connect(cloud=cloud, app_name="capacity-reporter", auth=auth)
        session = connection.session
    session.timeout = session.timeout or _DEFAULT_TIMEOUT_SECONDS
    return connection
