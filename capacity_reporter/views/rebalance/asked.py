"""What was asked for, in Cinder's own names. A name that fits nothing is refused."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.cinder import Catalog, Volume
from capacity_reporter.settings import service_of
from capacity_reporter.text import some_of
from capacity_reporter.views.rebalance.facts import Limits


def check_limits(limits: Limits) -> None:
    """Refuse what is wrong in any cloud."""
    amounts = (limits.target_ratio, limits.max_moves, limits.max_bytes)
    if not all(amount is None or 0 <= amount < math.inf for amount in amounts):
        raise ConfigurationError("a limit is out of range; give a number from 0, or none")
    if limits.target_use is not None and not 0 < limits.target_use <= 1:
        raise ConfigurationError("target_use is out of range; give more than 0, and at most 1")
    if limits.relieves_disks and limits.target_ratio:
        raise ConfigurationError(
            "--target-use moves written data, and --target-ratio provisioned space; give one"
        )
    if limits.retypes and not limits.drained and not limits.relieves_disks:
        raise ConfigurationError(
            "--retype is for emptying a backend or its disks; add --drain BACKEND, or --target-use"
        )


def understood(limits: Limits, catalog: Catalog, volumes: Sequence[Volume]) -> Limits:
    check_limits(limits)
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


def flags_of(limits: Limits) -> Iterator[str]:
    """Those of `rebalance` that ask for the same."""
    if limits.target_use is not None:
        yield f"--target-use={limits.target_use * 100:g}%"
    for flag, values in (
        ("--drain", sorted(limits.drained)),
        ("--retype", [f"{old}={new}" for old, new in limits.retypes.items()]),
        ("--target-ratio", [limits.target_ratio]),
        ("--max-moves", [limits.max_moves]),
        ("--max-bytes", [limits.max_bytes and f"{limits.max_bytes}B"]),
        ("--exclude-project", sorted(limits.excluded_projects)),
        ("--exclude-volume", sorted(limits.excluded_volumes)),
    ):
        yield from (f"{flag}={value}" for value in values if value is not None)
    switches = {
        "--live": limits.is_live,
        "--allow-full-copies": limits.allows_full_copies,
        "--attached": limits.includes_attached,
        "--between-clusters": limits.crosses_clusters,
        "--ignore-hints": limits.ignores_hints,
    }
    yield from (flag for flag, is_given in switches.items() if is_given)
