"""The configuration of several volume hosts, for what a move depends on."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple

from oslo_config import cfg

from capacity_reporter.conf import backends, files
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import DEFAULT_NAME_TEMPLATE, Backend

# They follow hints that Cinder does not keep, and so does not pass on with a migration.
_HINT_FILTERS = (
    "DifferentBackendFilter",
    "SameBackendFilter",
    "InstanceLocalityFilter",
    "JsonFilter",
)


def default_arguments() -> list[str]:
    """For the files that cinder-volume would find by itself."""
    return [f"--config-file={path}" for path in cfg.find_config_files("cinder", "cinder-volume")]


def load(host_configs: Iterable[tuple[str, str]]) -> Iterator[cfg.ConfigOpts]:
    """One for each host. A file that does not set `host` is taken to be that host's."""
    arguments = defaultdict(list)
    for host, path in host_configs:
        arguments[host].append(f"--config-{'dir' if os.path.isdir(path) else 'file'}={path}")
    for host, own in arguments.items():
        conf = files.load(own)
        conf.set_default("host", host)
        named = {each.name.rpartition("@")[0] for each in backends.rbd_backends(conf)}
        if host not in {*named, files.value(conf, "host")}:
            raise ConfigurationError(
                f"--host-config gives {host} a file that describes {min(named)}; give HOST as it "
                "stands before @ in `openstack volume service list`"
            )
        yield conf


def all_backends(confs: Sequence[cfg.ConfigOpts]) -> list[Backend]:
    """Each once, although the hosts of a cluster all describe it."""
    found: dict[str, Backend] = {}
    for backend in (each for conf in confs for each in backends.rbd_backends(conf)):
        if astuple(found.setdefault(backend.name, backend)) != astuple(backend):
            raise ConfigurationError(
                f"two hosts' files describe {backend.name} differently; make them agree"
            )
    return list(found.values())


def hint_filters(confs: Sequence[cfg.ConfigOpts]) -> tuple[str, ...]:
    """Those that any file names, even if a later one overrides it: the scheduler's may not."""
    named = set()
    for conf in confs:
        conf.register_opt(cfg.MultiStrOpt("scheduler_default_filters", default=[]))
        named |= set(re.findall(r"\w+", str(files.value(conf, "scheduler_default_filters"))))
    return tuple(name for name in _HINT_FILTERS if name in named)


def name_template(conf: cfg.ConfigOpts) -> str:
    conf.register_opt(cfg.StrOpt("volume_name_template", default=DEFAULT_NAME_TEMPLATE))
    template: str = files.value(conf, "volume_name_template")
    if template.count("%") != 1 or "%s" not in template:
        raise ConfigurationError("volume_name_template must have one %s and no other %; correct it")
    return template
