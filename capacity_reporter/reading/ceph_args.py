"""The part of CEPH_ARGS that `rbd` reads before it has a client: who, and which cluster."""

import argparse
import os
from dataclasses import replace

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import Login


def with_ceph_args(login: Login) -> Login:
    """What the login gives itself wins, as a flag of `rbd` does. librados reads the rest."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--id", "--user", "-i", dest="user")
    parser.add_argument("--name", "-n", dest="user", type=lambda name: name.removeprefix("client."))
    parser.add_argument("--conf", "-c", default="")
    # librados takes an empty name from that of the ceph.conf.
    parser.add_argument("--cluster", default="")
    try:
        # Ceph splits it at spaces, and knows no quotes.
        given, _ = parser.parse_known_args(os.environ.get("CEPH_ARGS", "").split())
    except argparse.ArgumentError as error:
        raise ConfigurationError(f"CEPH_ARGS is not valid ({error}); correct it") from None
    return replace(
        login,
        ceph_conf=login.ceph_conf or given.conf,
        user=login.user or given.user,
        cluster_name=given.cluster,
        reads_ceph_args=True,
    )
