"""OpenStack's records, from a listing each hour, and from questions about new images between."""

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.monitor.outage import Outage
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.survey.names import Kind
from capacity_reporter.survey.value import CEPH_PARTS, Part, Survey

LISTING_SECONDS = 3600
# After a listing that lacks a part. It doubles each time, as some faults last for good.
_FIRST_RETRY_SECONDS = 120
_PARTS = frozenset(Part) - CEPH_PARTS
# Of each service, in one survey. The rest wait for the next.
_MOST_QUESTIONS = 200
# Cinder makes a volume's record before its image.
_BEFORE_AN_IMAGE = timedelta(minutes=1)


class Records:
    def __init__(self, surveyor: Surveyor) -> None:
        self._surveyor, self._has_login = surveyor, surveyor.access.has_login
        self.fault = Outage("reading OpenStack", "Its last answers stay in use.")
        # By the names of a survey's fields.
        self._parts: dict[str, Any] = {}
        self._listing_error: str | None = None
        self._due_at, self._retry_seconds = -float("inf"), _FIRST_RETRY_SECONDS
        self.listed_at: datetime | None = None
        self._cinder_asked_at: datetime | None = None
        # The ids of the images that were asked about in vain.
        self._ownerless: set[str] = set()

    @property
    def parts_due(self) -> frozenset[Part]:
        """What the next survey should read of OpenStack."""
        return _PARTS if self._has_login and time.monotonic() >= self._due_at else frozenset()

    def take_listing(self, survey: Survey) -> None:
        """Keep what it has. Until Cinder has listed its volumes, every survey tries again."""
        found = {p.value: value for p in _PARTS if (value := getattr(survey, p.value)) is not None}
        # The second look is a whole survey of its own, and holds only for this one.
        found.pop(Part.SECOND_LOOK.value, None)
        self._parts |= found
        absent = [cause for part, cause in survey.absences.items() if Part(part) in _PARTS]
        lacks_cinder = not survey.has([Part.VOLUMES, Part.VOLUME_SNAPSHOTS, Part.BACKENDS])
        self._listing_error = next(iter([*survey.problems * lacks_cinder, *absent]), None)
        self.fault.set(self._listing_error)
        if survey.volumes is None:
            self._surveyor.log_out()
            return
        wait = min(self._retry_seconds, LISTING_SECONDS) if self._listing_error else LISTING_SECONDS
        self._retry_seconds = 2 * wait if self._listing_error else _FIRST_RETRY_SECONDS
        self._due_at, self.listed_at = time.monotonic() + wait, survey.taken_at
        self._cinder_asked_at = None
        listed = survey.images or ()
        self._ownerless = {image.id for image in listed if not survey.owners.of(image).record}

    def added_to(self, survey: Survey, asks: bool) -> Survey:
        """With the records that are known and, if it `asks`, those of the images that are new."""
        if not self._parts:
            return survey
        if not survey.has(Part(name) for name in self._parts):
            survey = replace(survey, **self._parts)
        if not asks:
            return survey
        try:
            # One request, so that an outage or a changed password does not wait for the listing.
            self._surveyor.cinder.services()
            if new := self._new_images(survey):
                self._ask_about(survey, new)
                survey = replace(survey, **self._parts)
            self.fault.set(self._listing_error)
        except CapacityReporterError as error:
            self.fault.begin(error)
            self._surveyor.log_out()
        return survey

    def _new_images(self, survey: Survey) -> list[ImageRecord]:
        listed = (each for each in survey.images or () if each.place is Place.LISTED)
        return [i for i in listed if i.id not in self._ownerless and not survey.owners.of(i).record]

    def _ask_about(self, survey: Survey, images: list[ImageRecord]) -> None:
        surveyor, asked = self._surveyor, {i: survey.owners.names.of(i) for i in images}
        ids = {kind: [n.id for n in asked.values() if n.kind is kind] for kind in Kind}
        records: list[Any] = []
        if ids[Kind.VOLUME]:
            # Cinder cannot be asked for the volume that has a name_id.
            now, age = surveyor.cinder.now, survey.taken_at - (self.listed_at or survey.taken_at)
            since = self._cinder_asked_at or now - age
            volumes = surveyor.cinder.volumes_changed_since(since - _BEFORE_AN_IMAGE)
            self._cinder_asked_at = now
            self._parts["volumes"] = _with(self._parts["volumes"], volumes)
            ids[Kind.SERVER] += (id_ for each in volumes for id_ in each.server_ids if id_)
            records += volumes
        unasked = set[str]()
        if (compute := self._parts.get("compute")) and compute.hosts:
            wanted = sorted(set(ids[Kind.SERVER]) - {each.id for each in compute.servers})
            records += (
                servers := list(filter(None, map(surveyor.nova.server, wanted[:_MOST_QUESTIONS])))
            )
            self._parts["compute"] = replace(compute, servers=_with(compute.servers, servers))
            unasked.update(wanted[_MOST_QUESTIONS:])
        if self._parts.get("glance_images"):
            wanted = ids[Kind.IMAGE]
            records += (
                found := list(filter(None, map(surveyor.glance.image, wanted[:_MOST_QUESTIONS])))
            )
            self._parts["glance_images"] = _with(self._parts["glance_images"], found)
            unasked.update(wanted[_MOST_QUESTIONS:])
        self._name_projects({each.project_id for each in records})
        known = {getattr(each, "name_id", each.id) for each in records} | unasked
        self._ownerless.update(image.id for image, named in asked.items() if named.id not in known)

    def _name_projects(self, ids: set[str]) -> None:
        from capacity_reporter.cloud.projects import names_of

        # With no names at all, Keystone does not tell this login any.
        if (names := self._parts.get("project_names")) and (new := ids - names.keys() - {""}):
            self._parts["project_names"] = names | names_of(self._surveyor.access.os_cloud, new)


def _with(known: Iterable[Any], newer: Iterable[Any]) -> tuple[Any, ...]:
    return tuple({each.id: each for records in (known, newer) for each in records}.values())
