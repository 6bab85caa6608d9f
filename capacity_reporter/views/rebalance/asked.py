"""What was asked for, in Cinder's own names. A name that fits nothing is refused."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.cinder import Catalog, Volume
from capacity_reporter.settings import service_of
from capacity_reporter.text import some_of
from capacity_reporter.views.rebalance.facts import Limits


def understood(limits: Limits, catalog: Catalog, volumes: Sequence[Volume]) -> Limits:
    amounts = (limits.target_ratio, limits.max_moves, limits.max_bytes)
    if not all(amount is None or 0 <= amount < math.inf for amount in amounts):
        raise ConfigurationError("a limit is out of range; give a number from 0, or none")
    if limits.retypes and not limits.drained:
        raise ConfigurationError("--retype is for emptying a backend; add --drain BACKEND")
    for old, new in limits.retypes.items():
        if old == new or not {old, new} <= catalog.extra_specs.keys():
            raise not_two_types(f"{old}={new}", catalog)
    projects, ids = {each.project_id for each in volumes}, {each.id for each in volumes}
    return replace(
        limits,
        excluded_projects=_known(limits.excluded_projects, projects, "project"),
        excluded_volumes=_known(limits.excluded_volumes, ids, "volume"),
        drained=frozenset(_backend(name, catalog) for name in limits.drained),
    )


def not_two_types(pair: str, catalog: Catalog) -> ConfigurationError:
    return ConfigurationError(
        f"--retype {pair} does not name two volume types; give OLD=NEW, with two of: "
        f"{some_of(sorted(catalog.extra_specs), 20)}"
    )


def _known(given: Iterable[str], ids: Collection[str], noun: str) -> frozenset[str]:
    """A mistyped id would leave its volumes free to move, so it is refused."""
    wanted = {text.strip().lower() for text in given}
    found = frozenset(id_ for id_ in ids if id_.lower() in wanted)
    if unknown := wanted - {id_.lower() for id_ in found}:
        raise ConfigurationError(
            f"no volume has the {noun} id {min(unknown)}; give --exclude-{noun} one id from "
            f"`openstack {noun} list`, not a name"
        )
    return found


def _backend(given: str, catalog: Catalog) -> str:
    """`host@section`, from any of the names that Cinder's commands show."""
    wanted = service_of(given.strip())
    found = {
        service.name
        for service in catalog.services
        if wanted in (service.name, service.host, service.name.rpartition("@")[2])
    }
    if len(found) != 1:
        names = sorted(found or {service.name for service in catalog.services})
        raise ConfigurationError(
            f"{'several backends are' if found else 'no backend is'} named {given}; give --drain "
            f"one of: {some_of(names, 20)}"
        )
    return found.pop()
