"""Logging in to OpenStack, for the commands that take `add_login_flags`."""

import argparse
import os
from typing import TYPE_CHECKING

from capacity_reporter.exception import ConfigurationError

if TYPE_CHECKING:
    from capacity_reporter.cloud.cinder import Cinder

_DEFAULT_NAME_TEMPLATE = "volume-%s"


def add_login_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument_group("logging in to OpenStack, as an admin").add_argument(
        "--os-cloud",
        metavar="NAME",
        help="a cloud in clouds.yaml (default: OS_CLOUD, or the other OS_* variables)",
    )


def has_login(arguments: argparse.Namespace) -> bool:
    """Whether the user gave one, for a command that can also do without."""
    variables = ("OS_CLOUD", "OS_AUTH_URL", "OS_ENDPOINT")
    return bool(arguments.os_cloud) or any(map(os.environ.get, variables))


def log_in(arguments: argparse.Namespace) -> "Cinder":
    try:
        from capacity_reporter.cloud import cinder
    except ImportError as error:
        raise ConfigurationError(
            f"this needs openstacksdk ({error}); install it with "
            "`pip install 'capacity-reporter[openstack]'`"
        ) from None
    return cinder.log_in(arguments.os_cloud)


def name_template(arguments: argparse.Namespace) -> str:
    """Cinder's `volume_name_template`: with `% volume.name_id`, the name of a volume's image."""
    if not arguments.config:
        return _DEFAULT_NAME_TEMPLATE
    from oslo_config import cfg

    from capacity_reporter.conf import files

    conf = files.load(arguments.config)
    conf.register_opt(cfg.StrOpt("volume_name_template", default=_DEFAULT_NAME_TEMPLATE))
    template: str = files.value(conf, "volume_name_template")
    if template.count("%") != 1 or "%s" not in template:
        raise ConfigurationError("volume_name_template must have one %s and no other %; correct it")
    return template
