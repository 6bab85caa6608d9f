"""Whether a volume may get another type, and where Cinder's scheduler may then put it."""

from collections import Counter

from oslo_utils import strutils

from capacity_reporter.model import extra_specs
from capacity_reporter.model.cinder import Volume
from capacity_reporter.placement.capabilities import whole_gib
from capacity_reporter.settings import service_of
from capacity_reporter.views.rebalance.backends import Backends, Destination
from capacity_reporter.views.rebalance.facts import Facts
from capacity_reporter.views.rebalance.reasons import Left, Reason

_ZONES = "RESKEY:availability_zones"


def takes_driver_s_copy(facts: Facts, *type_names: str | None) -> bool:
    """Say whether a retype between these types would use the RBD driver's own copy.

    Cinder copies through a host if either type has any other spec, even one that both share.
    """
    return facts.type_rules is not None and all(
        not facts.type_rules.types[name or ""].qos_id
        and facts.catalog.extra_specs[name or ""].keys() <= {"volume_backend_name", _ZONES}
        for name in type_names
    )


class Retypes:
    def __init__(self, facts: Facts, backends: Backends) -> None:
        self._facts, self._backends = facts, backends
        # By project and quota.
        self._spent: Counter[tuple[str, str]] = Counter()

    def why_not(self, volume: Volume, new_name: str) -> Left | None:
        rules, specs = self._facts.type_rules, self._facts.catalog.extra_specs
        names = volume.volume_type or "", new_name
        if not rules or not all(name in rules.types and name in specs for name in names):
            return Left(Reason.RETYPE_REFUSED, "One of the two types is gone.")
        old, new = (rules.types[name] for name in names)
        if volume.is_encrypted or old.is_encrypted or new.is_encrypted:
            return Left(Reason.RETYPE_UNTESTED, "One of the two types is encrypted.")
        # Cinder would take the retype as done, and record the new backend without any copy.
        if specs[names[0]] == specs[new_name] and old.may_have_the_qos_of(new):
            return Left(Reason.RETYPE_SAME)
        for key in ("multiattach", "replication_enabled"):
            values = (specs[name].get(key, "").removeprefix("<is>") for name in names)
            if any(map(strutils.bool_from_string, values)) or volume.is_multiattach:
                return Left(Reason.RETYPE_UNTESTED, f"One of the two types has {key}.")
        if volume.is_attached and old.qos_id != new.qos_id:
            return Left(Reason.RETYPE_UNTESTED, "It is attached, and the types' QoS differs.")
        if new.project_ids is not None and volume.project_id not in new.project_ids:
            return Left(Reason.RETYPE_REFUSED, f"Its project has no access to type {new_name}.")
        size, limits = whole_gib(volume.size_bytes), specs[new_name]
        least, most = (limits.get(f"provisioning:{end}_vol_size", "") for end in ("min", "max"))
        if (least.isdecimal() and size < int(least)) or (most.isdecimal() and size > int(most)):
            return Left(Reason.RETYPE_REFUSED, f"Type {new_name} does not allow its size.")
        return None

    def destinations(
        self, volume: Volume, fsid: str, new_name: str
    ) -> tuple[Destination, ...] | Left:
        """Return every backend that the scheduler may pick for the new type, or why none will do.

        One that we would not choose rules out them all.
        """
        catalog, backends = self._facts.catalog, self._backends
        specs = catalog.extra_specs[new_name]
        zones = [zone.strip() for zone in specs.get(_ZONES, "").split(",") if zone.strip()]
        zone_of = {service.name: service.availability_zone for service in catalog.services}
        found = []
        for backend, capabilities in catalog.capabilities.items():
            name = service_of(backend)
            is_in_zone = zone_of.get(name) in (zones or [volume.availability_zone or ""])
            if not is_in_zone or not extra_specs.satisfies(capabilities, specs):
                continue
            if why := self._unfit(volume, fsid, name):
                return Left(Reason.RETYPE_ELSEWHERE, f"{name} takes type {new_name}. {why}")
            found.append(backends.open[name])
        return tuple(found) or Left(Reason.NO_DESTINATION, f"None takes type {new_name}.")

    def charge(self, volume: Volume, new_name: str) -> Left | None:
        """Take the volume out of what is left of its project's quotas of the new type."""
        rules = self._facts.type_rules
        quotas = rules.quotas_left.get(volume.project_id) if rules else None
        if quotas is None:
            return Left(Reason.OVER_QUOTA, "Its project's quota is unknown.")
        needs = {f"volumes_{new_name}": 1, f"gigabytes_{new_name}": whole_gib(volume.size_bytes)}
        for quota, needed in needs.items():
            left = quotas.get(quota, 0) - self._spent[volume.project_id, quota]
            if quota in quotas and needed > left:
                detail = f"It needs {needed:,} of {quota}, and {max(0, left):,} is left."
                return Left(Reason.OVER_QUOTA, detail)
        self._spent.update({(volume.project_id, quota): n for quota, n in needs.items()})
        return None

    def _unfit(self, volume: Volume, fsid: str, name: str) -> str | None:
        backends = self._backends
        if name == volume.service:
            return "It is the volume's own backend, so Cinder would leave the volume there."
        if not (to := backends.open.get(name)):
            return backends.closed.get(name, "It is gone.")
        if to.key[0] != fsid:
            return "It is in another Ceph cluster."
        if to.availability_zone != volume.availability_zone:
            return "It is in another availability zone."
        if backends.geometry_of(name) != backends.geometry_of(volume.backend):
            return "It has another disk_geometry."
        return None
