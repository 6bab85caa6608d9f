"""The errors of openstacksdk and keystoneauth, as lines that name a cause and a remedy."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import yaml
from keystoneauth1 import exceptions as keystoneauth
from openstack.exceptions import SDKException

from capacity_reporter.exception import BadLogin, CloudError

NOT_ADMIN = (
    "this login may not see all projects' volumes; use a user that has the admin role on the "
    "login's project"
)
_HOW_TO_LOG_IN = (
    "give --os-cloud with a name in a valid clouds.yaml, or set OS_* as for `openstack`"
)


class ApiService(NamedTuple):
    name: str
    # As in Keystone's catalog.
    type: str
    # An `openstack` command that shows whether it works, and what only an admin may list.
    probe: str
    things: str


CINDER = ApiService("Cinder", "block-storage", "volume service list", "volumes")


@contextlib.contextmanager
def reading_settings() -> Iterator[None]:
    try:
        yield
    except (SDKException, keystoneauth.ClientException, OSError) as error:
        raise BadLogin(
            f"there is no usable OpenStack login ({_brief(error)}); {_HOW_TO_LOG_IN}"
        ) from None
    except (AttributeError, LookupError, TypeError, ValueError, yaml.YAMLError):
        # openstacksdk checks nothing about the shape of what it loads.
        raise BadLogin(
            "openstacksdk cannot use clouds.yaml or OS_*; correct them until `openstack token "
            "issue` works"
        ) from None


@contextlib.contextmanager
def translated(service: ApiService = CINDER) -> Iterator[None]:
    try:
        yield
    except keystoneauth.Unauthorized:
        raise CloudError(
            "the OpenStack login was refused; check the user, the password, the project and their "
            "domains with `openstack token issue`"
        ) from None
    except keystoneauth.Forbidden:
        raise CloudError(NOT_ADMIN.replace(CINDER.things, service.things)) from None
    except keystoneauth.CatalogException:
        raise CloudError(
            f"the login's catalog has no {service.type} endpoint; check its project, region and "
            "interface with `openstack catalog list`"
        ) from None
    except (SDKException, keystoneauth.ClientException, OSError) as error:
        raise CloudError(
            f"a request to OpenStack failed ({_brief(error)}); check that `openstack "
            f"{service.probe}` works with the same login"
        ) from None


def reason_of(error: keystoneauth.HttpError) -> str:
    """Cinder wraps its reason in a key that keystoneauth does not know. A proxy may give none."""
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        [fault] = cast(Any, error.response).json().values()
        return str(fault["message"])
    return f"HTTP {error.http_status}"


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".")
