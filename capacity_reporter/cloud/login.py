"""Logging in to OpenStack."""

import argparse
import json
import os
from typing import Any

import yaml
from openstack.config import loader
from openstack.connection import Connection

from capacity_reporter.cloud import errors
from capacity_reporter.exception import BadLogin, CloudError, NotInCatalog

# Above Cinder's own rpc_response_timeout, so that its error is the one that is shown.
_DEFAULT_TIMEOUT_SECONDS = 120


def connect(cloud: str | None) -> Any:
    """An openstacksdk connection. Nothing is sent until it is used."""
    with errors.reading_settings():
        _parse_first(os.environ.get("OS_CLIENT_CONFIG_FILE", ""), *loader.CONFIG_FILES)
        _parse_first(os.environ.get("OS_CLIENT_SECURE_FILE", ""), *loader.SECURE_FILES)
        region = _cloud_region(cloud)
        if "password" in region.config["auth_type"] and not region.config["auth"].get("password"):
            raise BadLogin(
                "the OpenStack login has no password; set OS_PASSWORD, or add it to clouds.yaml "
                "or secure.yaml"
            )
        connection: Any = Connection(config=region)
        session = connection.session
    session.timeout = session.timeout or _DEFAULT_TIMEOUT_SECONDS
    return connection


def _parse_first(*paths: str) -> None:
    """openstacksdk would pass over a file that does not parse, and go on with the next."""
    if path := next((each for each in paths if os.access(each, os.R_OK)), None):
        with open(path, "rb") as file:
            try:
                json.load(file) if path.endswith(".json") else yaml.safe_load(file)
            except (ValueError, yaml.YAMLError) as error:
                # The error's own text may quote a password.
                mark = getattr(error, "problem_mark", None)
                line = mark.line + 1 if mark else getattr(error, "lineno", None)
                where = f"line {line} of {path}" if line else path
                raise BadLogin(f"{where} does not parse; correct it") from None


def _cloud_region(cloud: str | None) -> Any:
    """As `openstack` does, it lays the `OS_*` variables over a named cloud."""
    settings: Any = loader.OpenStackConfig(app_name="capacity-reporter")
    parser, words = argparse.ArgumentParser(), [f"--os-cloud={cloud}"] if cloud else []
    settings.register_argparse_arguments(parser, words)
    # The parser has defaults too, which must not hide what the cloud sets.
    variables = {
        name.removeprefix("os_"): value
        for name, value in vars(parser.parse_args(words)).items()
        if name.startswith("os_") and name != "os_cloud" and os.environ.get(name.upper())
    }
    own = settings.get_one(cloud, **variables).config["auth"]
    auth = {name: variables[name] for name in own if name in variables}
    return settings.get_one(cloud, auth=auth, **variables)


def check_catalog(connection: Any, service: errors.ApiService) -> None:
    """Raises `NotInCatalog` only if the login's region has no such endpoint, on any interface."""
    session = connection.session
    if not hasattr(session.auth, "get_access"):
        raise CloudError(
            f"the login has no catalog, so it is unknown whether the cloud has {service.name}; "
            "log in through Keystone"
        )
    catalog = session.auth.get_access(session).service_catalog
    region = connection.config.get_region_name(service.type) or None
    kind = connection.config.get_service_type(service.type)
    if not any(catalog.get_endpoints_data(service_type=kind, region_name=region).values()):
        raise NotInCatalog(f"the login's catalog has no {service.type} service")
