"""From two readings to the images, the projects and the disks that grow fastest."""

import dataclasses
import heapq
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import timezone

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.model.census import ImageRecord, Place, PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.model.closeup import Closeup
from capacity_reporter.model.nova import Server
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.value import OWNER_PARTS, Part, Survey
from capacity_reporter.text import pools_named
from capacity_reporter.usage.fill import Fill
from capacity_reporter.views.growth.changes import Change, Changes, Marks
from capacity_reporter.views.growth.rows import GrowingDisks, GrowingImage, GrowingProject, Top
from capacity_reporter.views.holdings.images import ImageRow, image_rows
from capacity_reporter.views.losses.room import DiskRoom, disk_rooms

WITHOUT_LOGIN = frozenset({Part.IMAGES, Part.DESCRIPTIONS, Part.SNAPSHOT_USE})
PARTS = WITHOUT_LOGIN | OWNER_PARTS
_LIMIT = "rbd_qos_write_bps_limit"
# A writer is slowed to a tenth, but not so far that its guest's requests would time out.
_SLOWED_TO, _LEAST_LIMIT_BYTES = 0.1, 2**20


class Growth:
    def __init__(
        self, earlier: Marks, survey: Survey, closeups: Mapping[ImageRecord, Closeup] | None = None
    ) -> None:
        if earlier.taken_at >= survey.taken_at:
            raise ConfigurationError(
                "growth takes two readings, of different times; give the earlier first"
            )
        self._earlier, self._survey = earlier, survey
        self._changes = Changes(earlier, survey, closeups or {})
        self._sets = [disks for report in survey.reports.values() for disks in disk_rooms(report)]
        self._set_of = {key: disks for disks in self._sets for key in disks.keys}
        self.since = earlier.taken_at.astimezone(timezone.utc).replace(microsecond=0)

    def top(self, limit: int | None = None) -> Top:
        problems = (*problems_of(self._survey, PARTS), *self._uncompared())
        return Top(
            images=tuple(self.images(limit)),
            groups=tuple(self.projects()[:limit]),
            disks=tuple(self.disks()),
            since=self.since,
            counted_at=self._survey.counted_at,
            notes=tuple(self._notes()),
            complete=not problems,
            problems=problems,
        )

    def images(self, limit: int | None, on: DiskRoom | None = None) -> Iterator[GrowingImage]:
        survey, changed = self._survey, [each for each in self._on(on) if each.image]
        fastest = heapq.nlargest(
            limit or len(changed), changed, lambda c: (c.grown_bytes / c.seconds, c.mapped_bytes)
        )
        images = [each.image for each in fastest if each.image]
        servers = {each.id: each.name for each in survey.compute.servers} if survey.compute else {}
        rows = image_rows(survey, images) if images else ()
        for change, image, row in zip(fastest, images, rows, strict=True):
            owner, rate = survey.owners.of(image).record, change.grown_bytes / change.seconds
            server_ids = owner.server_ids if isinstance(owner, Volume) else ()
            names = (
                [owner.name]
                if isinstance(owner, Server)
                else map(servers.get, filter(None, server_ids))
            )
            disks = self._set_of.get(change.data_pool)
            yield GrowingImage(
                **{field.name: getattr(row, field.name) for field in dataclasses.fields(ImageRow)},
                grown_bytes=change.grown_bytes,
                growth_bytes_per_second=rate,
                mapped_bytes=change.mapped_bytes,
                project_name=(survey.project_names or {}).get(row.project_id or ""),
                server_name=", ".join(filter(None, names)) or None,
                disks=disks.shared.name if disks else None,
                commands=tuple(_commands(survey, image, rate)),
            )

    def projects(self, on: DiskRoom | None = None) -> list[GrowingProject]:
        grown, rates = Counter[str | None](), dict[str | None, float]()
        for change in self._on(on):
            grown[id_ := change.project_id] += change.grown_bytes
            rates[id_] = rates.get(id_, 0) + change.grown_bytes / change.seconds
        names = self._survey.project_names or {}
        return [
            GrowingProject(
                name=id_ and names.get(id_, id_),
                project_id=id_,
                grown_bytes=size,
                growth_bytes_per_second=rates[id_],
            )
            for id_, size in grown.most_common()
            if size
        ]

    def disks(self) -> Iterator[GrowingDisks]:
        of_pools, seconds = self._changes.of_pools, self._changes.seconds
        explained = Counter[PoolKey]()
        for change in self._changes.of_images:
            explained[change.data_pool] += change.grown_bytes
        for disks in self._sets:
            layout, fill = disks.layout, Fill(disks.layout)
            if not (
                rates := {id_: n / seconds for (f, id_), n in of_pools.items() if f == layout.fsid}
            ):
                continue
            # With the pools that hold no images, and are on just these disks.
            own = layout.groups_of[disks.largest.id]
            keys = [(layout.fsid, id_) for id_, groups in layout.groups_of.items() if groups == own]
            grown = round(sum(of_pools[key] for key in keys))
            nearfull, full = (
                fill.seconds_until(rates, disks.largest, use)
                for use in (layout.nearfull_ratio, layout.full_ratio)
            )
            yield GrowingDisks(
                name=disks.shared.name,
                fsid=layout.fsid,
                title=disks.title,
                fullest_osd_use=disks.shared.fullest_osd_use,
                grown_bytes=grown,
                growth_bytes_per_second=grown / seconds,
                unexplained_bytes=grown - sum(explained[key] for key in keys),
                seconds_until_nearfull=nearfull,
                seconds_until_full=full,
            )

    def _on(self, disks: DiskRoom | None) -> Iterable[Change]:
        keys = set(disks.keys) if disks else ()
        return (c for c in self._changes.of_images if not disks or c.data_pool in keys)

    def _uncompared(self) -> Iterator[str]:
        earlier, survey = self._earlier, self._survey
        counted = [(fsid, id_) for fsid, each in survey.reports.items() for id_ in each.counts]
        clusters = {fsid for fsid, _ in earlier.allocated_bytes}
        if unread := [
            survey.pool_names[key]
            for key in counted
            if key not in earlier.images
            and (key in earlier.allocated_bytes or key[0] not in clusters)
        ]:
            yield f"the earlier reading lacks the images of {pools_named(unread)}"

    def _notes(self) -> Iterator[str]:
        if count := self._changes.unmeasured_count:
            yield f"RBD images with no valid object map, whose growth is unexplained: {count:,}."
        names = self._survey.pool_names
        if pools := sorted(names[key] for key in self._changes.overstated if key in names):
            yield (
                f"In {pools_named(pools)} the object maps show far more than Ceph has allocated, "
                "as after scattered small writes. The figures are scaled down alike, so it is "
                "unknown which of those images really grew most."
            )


def _commands(survey: Survey, image: ImageRecord, rate: float) -> Iterator[str]:
    """None from a capture, nor where `rbd` would take the name to mean another image."""
    path = [survey.pool_names[image.pool_key], *filter(None, [image.namespace]), image.name]
    is_plain = not any(set("/@") & set(part) for part in path)
    found = survey.need(survey.descriptions)[image]
    if not (survey.addresses and found and is_plain and image.place is Place.LISTED and rate > 0):
        return
    limit = max(_LEAST_LIMIT_BYTES, round(rate * _SLOWED_TO / 2**20) * 2**20)
    if limit >= min(rate, (own := found.qos.get(_LIMIT)) or rate):
        return
    where = [*survey.addresses.rbd[image.fsid], "--", "/".join(path), _LIMIT]
    yield shlex.join(["rbd", "config", "image", "set", *where, str(limit)])
    undo = ["remove", *where] if own is None else ["set", *where, str(own)]
    yield shlex.join(["rbd", "config", "image", *undo])
