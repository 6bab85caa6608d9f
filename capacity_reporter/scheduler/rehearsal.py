"""Running the scheduler's own filters and weighers without placing anything."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from cinder import exception
from cinder.volume import volume_types, volume_utils
from oslo_config import cfg

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.answer import Question
from capacity_reporter.scheduler.request import Properties
from capacity_reporter.text import some_of


@dataclass(frozen=True)
class Rehearsal:
    # The states that pass, the winner first.
    order: list[Any]
    # By backend id, the name of the first filter that refused it.
    refused_by: dict[str, str]


def rehearse(
    host_manager: Any, states: Sequence[Any], properties: Properties, only: Collection[str] = ()
) -> Rehearsal:
    """Run the scheduler's filters and weighers over these states, and place nothing.

    `only` limits the filters to those of these names.
    """
    refused_by: dict[str, str] = {}
    for filter_class in host_manager.enabled_filters:
        if states and (not only or filter_class.__name__ in only):
            passed = list(filter_class().filter_all(states, properties) or ())
            refused = {s.backend_id for s in states} - {s.backend_id for s in passed}
            refused_by |= dict.fromkeys(refused, filter_class.__name__)
            states = passed
    weighed = host_manager.get_weighed_backends(states, properties) if states else []
    return Rehearsal([each.obj for each in weighed], refused_by)


def properties_of_a_create(context: Any, question: Question) -> dict[str, Any]:
    """What cinder-api and `FilterScheduler` would give the filters for such a volume."""
    volume_type = _volume_type(context, question.volume_type)
    zones = _zones(volume_type, question.availability_zone)
    qos = volume_types.get_volume_type_qos_specs(volume_type["id"])["qos_specs"]
    volume = {
        "size": question.size_gb,
        "availability_zone": zones[0] if len(zones) == 1 else None,
        "volume_type_id": volume_type["id"],
        "qos_specs": qos and qos["specs"],
        "metadata": {},
        "user_id": None,
        "project_id": None,
    }
    request_spec = {
        "operation": "create_volume",
        "volume_id": None,
        "volume_type": volume_type,
        "volume_properties": volume,
        "resource_properties": volume,
        "availability_zones": zones,
    }
    return volume | {
        "context": context,
        "request_spec": request_spec,
        "config_options": {},
        "volume_type": volume_type,
        "resource_type": volume_type,
    }


def _volume_type(context: Any, name: str | None) -> Any:
    try:
        if name is None:
            return volume_types.get_default_volume_type()
        return volume_types.get_by_name_or_id(context, name)
    except (exception.VolumeTypeNotFound, exception.VolumeTypeDefaultMisconfiguredError):
        known = some_of(sorted(volume_types.get_all_types(context)), most=20)
        raise ConfigurationError(
            f"there is no volume type {name or cfg.CONF.default_volume_type}; give one of these "
            f"as --volume-type: {known}"
        ) from None


def _zones(volume_type: Any, zone: str | None) -> list[str]:
    allowed = volume_utils.extract_availability_zones_from_volume_type(volume_type)
    if allowed is None:
        return [zone or cfg.CONF.default_availability_zone or cfg.CONF.storage_availability_zone]
    if zone and zone not in allowed:
        raise ConfigurationError(
            f"volume type {volume_type['name']} is not offered in {zone}; give one of these as "
            f"--availability-zone: {', '.join(allowed)}"
        )
    return [zone] if zone else list(allowed)
