"""The ways in which each volume may move, for the search to choose from."""

import functools
from collections.abc import Collection
from typing import NamedTuple

from capacity_reporter.model.census import ImageRecord, PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.views.rebalance.backends import Backends, Destination
from capacity_reporter.views.rebalance.facts import Facts, Limits
from capacity_reporter.views.rebalance.reasons import Left, Reason
from capacity_reporter.views.rebalance.retype import Retypes
from capacity_reporter.views.rebalance.rules import Rules
from capacity_reporter.views.rebalance.search import Choices, Offer
from capacity_reporter.views.rebalance.ways import Way, way_of

Destinations = tuple[Destination, ...]


class _Reach(NamedTuple):
    """The backends that suit a kind of volume, by how far they are from its image."""

    same_pool: Destinations
    same_cluster: Destinations
    elsewhere: Destinations


class OfferMaker:
    def __init__(
        self, facts: Facts, backends: Backends, limits: Limits, keeping_trash: Collection[PoolKey]
    ) -> None:
        self._keeping_trash = keeping_trash
        self._facts, self._backends, self._limits = facts, backends, limits
        self.rules, self._retypes = Rules(facts, backends), Retypes(facts, backends)
        self._reaches: dict[object, _Reach] = {}
        self._preference = functools.cache(facts.settings.preference)
        # The search tells kinds of volume apart by the identity of their choices.
        self._choices = functools.cache(lambda _is_live, *fields: Choices(*fields))

    def offers(self, volume: Volume) -> list[Offer] | Left:
        """List the ways in which the volume may move, or else say why it stays."""
        facts, limits = self._facts, self._limits
        if volume.id in limits.excluded_volumes or volume.project_id in limits.excluded_projects:
            return Left(Reason.EXCLUDED)
        if left := self.rules.why_not(volume, limits.includes_attached or limits.is_live):
            return left
        if (filters := facts.configuration.hint_filters) and not limits.ignores_hints:
            return Left(Reason.HINTS, f"The scheduler has {' and '.join(filters)}.")
        [image] = facts.images[volume.id]
        if limits.relieves_disks and (left := self._why_no_relief(image)):
            return left
        if new_type := limits.retypes.get(volume.volume_type or ""):
            return self._retype(volume, image, new_type)
        reach = self._reach_of(volume, image)
        found = [
            self._offer(volume, image, destinations)
            for destinations in (reach if limits.crosses_clusters else reach[:2])
            if destinations
        ]
        if offers := [each for each in found if isinstance(each, Offer)]:
            return offers
        refusals = (each for each in found if isinstance(each, Left))
        return next(refusals, None) or Left(self._why_no_way(volume, image, reach))

    def _why_no_relief(self, image: ImageRecord) -> Left | None:
        if image.data_pool_key in self._keeping_trash:
            return Left(Reason.FREES_NOTHING, "Its image would stay in the trash.")
        if not self._facts.freed_bytes(image):
            return Left(Reason.FREES_NOTHING, "It is empty, or has no valid object map.")
        return None

    def _retype(self, volume: Volume, image: ImageRecord, new_type: str) -> list[Offer] | Left:
        if left := self._retypes.why_not(volume, new_type):
            return left
        if isinstance(found := self._retypes.destinations(volume, image.fsid, new_type), Left):
            return found
        if isinstance(offer := self._offer(volume, image, found, new_type), Left):
            return offer
        return self._retypes.charge(volume, new_type) or [offer]

    def _offer(
        self, volume: Volume, image: ImageRecord, to: Destinations, new_type: str | None = None
    ) -> Offer | Left:
        facts, is_near = self._facts, to[0].key[0] == image.fsid
        if isinstance(way := way_of(facts, self.rules.servers, volume, to, new_type), Left):
            return way
        refusal = self._why_not_ours(volume, way) if is_near else Left(Reason.OTHER_CLUSTER)
        # What --apply does not make gets a command, at its full size, if a flag asks for that.
        may_print = self._limits.includes_attached if volume.is_attached else not is_near
        if refusal and (new_type or not may_print):
            return refusal
        if refusal:
            # Nothing checks a command before it is run.
            is_configured = self._backends.is_configured
            to = tuple(each for each in to if is_configured(each.name))
            if not to or not is_configured(volume.backend or ""):
                return Left(Reason.NOT_CONFIGURED)
        found = facts.description(image)
        assert found
        is_live = volume.is_attached and not refusal
        is_thick = self._backends.is_thick(volume, new_type)
        return Offer(
            volume.id,
            image.data_pool_key,
            image.size_bytes,
            facts.freed_bytes(image) if self._limits.relieves_disks else found.most_written_bytes,
            image.size_bytes if refusal else way.copy_bytes,
            self._choices(is_live, to, is_thick, new_type),
            self._preference(volume.backend or "").ratio_offset,
            peak_bytes=way.peak_bytes,
            is_printed=bool(refusal),
            is_live=is_live,
            stays_thin=way.stays_thin and not refusal,
        )

    def _why_not_ours(self, volume: Volume, way: Way) -> Left | None:
        if volume.is_attached and not self._limits.is_live:
            return Left(Reason.ATTACHED)
        if not way.stays_thin and not self._limits.allows_full_copies:
            return Left(Reason.FULL_COPY)
        return None

    def _why_no_way(self, volume: Volume, image: ImageRecord, reach: _Reach) -> Reason:
        if reach.elsewhere:
            return Reason.ENCRYPTED if volume.is_encrypted else Reason.OTHER_CLUSTER
        backends = self._backends
        if self._facts.configuration.disk_geometries:
            unsuited = set(backends.taking_type_of(volume)) - set(backends.suited_to(volume))
            if any(self._limits.drained or not to.lists(image) for to in unsuited):
                return Reason.OTHER_GEOMETRY
        is_unknown = Reason.NOT_CONFIGURED.value in backends.closed.values()
        return Reason.NOT_CONFIGURED if is_unknown else Reason.NO_DESTINATION

    def _reach_of(self, volume: Volume, image: ImageRecord) -> _Reach:
        kind = volume.volume_type, volume.availability_zone, volume.backend, image.pool_id
        if kind not in self._reaches:
            suited = self._backends.suited_to(volume)
            same_pool = tuple(to for to in suited if to.lists(image))
            near = tuple(to for to in suited if to.key[0] == image.fsid)
            far = tuple(to for to in suited if to not in near)
            if self._limits.drained:
                near = tuple(to for to in near if to not in same_pool)
            else:
                # A move within a pool gains nothing. Its backends stay among the near ones, for
                # the search to take a move back.
                near, same_pool = () if near == same_pool else near, ()
            self._reaches[kind] = _Reach(same_pool, near, far)
        return self._reaches[kind]
