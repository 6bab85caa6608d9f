"""A catalog that is fit to be stored. A driver may put a secret in any capability or extra spec.

Only the values that a view reads are kept. Each other value of a spec becomes a mark, the same for
equal values, and a backend's capability becomes the list of the marks that it satisfies. So the
same types are equal, and the same backends take them:

    spec  zone_key = <in> s3cret    capability  zone_key = my-s3cret
    spec  zone_key = withheld-1     capability  zone_key = [withheld-1]
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from capacity_reporter.model.cinder import Catalog
from capacity_reporter.model.extra_specs import capability_path, satisfies
from capacity_reporter.placement.capabilities import location_of

_CAPABILITIES = frozenset(
    {"volume_backend_name", "storage_protocol", "backend_state", "multiattach"}
    | {"replication_enabled", "max_over_subscription_ratio", "reserved_percentage"}
    | {f"{kind}_capacity_gb" for kind in ("total", "free", "provisioned", "allocated")}
    | {"virtual_usage_ratio"}
)
_SPECS = frozenset(
    {"RESKEY:availability_zones"}
    | {f"provisioning:{name}" for name in ("type", "min_vol_size", "max_vol_size")}
)
_WITHHELD = "withheld"


def without_secrets(catalog: Catalog) -> Catalog:
    marks: dict[tuple[str, str], str] = {}

    def kept(key: str, value: str) -> str:
        if key in _SPECS or key.removeprefix("capabilities:") in _CAPABILITIES:
            return value
        return marks.setdefault((key, value), f"{_WITHHELD}-{len(marks) + 1}")

    specs = {
        name: {key: kept(key, value) for key, value in own.items()}
        for name, own in catalog.extra_specs.items()
    }
    capabilities = {name: _kept(name, own, marks) for name, own in catalog.capabilities.items()}
    return replace(catalog, capabilities=capabilities, extra_specs=specs)


def _kept(
    backend: str, capabilities: Mapping[str, Any], marks: Mapping[tuple[str, str], str]
) -> dict[str, Any]:
    kept = {key: value for key, value in capabilities.items() if key in _CAPABILITIES}
    if location_of(backend, capabilities):
        kept["location_info"] = capabilities["location_info"]
    if capabilities.get("filter_function"):
        kept["filter_function"] = _WITHHELD
    for (key, value), mark in marks.items():
        if (path := capability_path(key)) and satisfies(capabilities, {key: value}):
            place: Any = kept
            for name in path[:-1]:
                place = place.setdefault(name, {}) if isinstance(place, dict) else None
            if isinstance(place, dict) and isinstance(own := place.setdefault(path[-1], []), list):
                own.append(mark)
    return kept
