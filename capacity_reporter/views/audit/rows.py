"""An audit's findings, under the names that its JSON has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from capacity_reporter.model.census import ImageRecord, Place, PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.text import human_bytes
from capacity_reporter.views.audit.compare import Findings, Mismatched, Missing, Orphan


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditRow:
    pool: str
    name: str
    size_bytes: int
    age_seconds: int | None
    volume_id: str | None
    volume_size_bytes: int | None
    project_id: str | None
    detail: str | None
    fsid: str
    # With its snapshots. None if it is missing, or has no valid object map.
    written_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Audit:
    orphans: tuple[AuditRow, ...]
    missing: tuple[AuditRow, ...]
    mismatched: tuple[AuditRow, ...]
    checked_volume_count: int
    busy_volume_count: int
    other_volume_count: int
    problems: tuple[str, ...]
    complete: bool

    @property
    def by_kind(self) -> list[tuple[str, AuditRow]]:
        """Missing images come first, since they are what a user will notice."""
        kinds = {"missing": self.missing, "mismatched": self.mismatched, "orphan": self.orphans}
        return [(kind, row) for kind, rows in kinds.items() for row in rows]


def audit_from(
    findings: Findings,
    pool_names: Mapping[PoolKey, str],
    name_template: str,
    created_at: Mapping[ImageRecord, int | None],
    now: float,
    written: Mapping[ImageRecord, int | None],
    problems: tuple[str, ...],
) -> Audit:
    def row(
        pool: PoolKey, name: str, size: int, volume: Volume | None, detail: str | None
    ) -> AuditRow:
        made = volume.created_at if volume else None
        return AuditRow(
            pool=pool_names[pool],
            name=name,
            size_bytes=size,
            age_seconds=age(made.timestamp() if made else None),
            volume_id=volume.id if volume else None,
            volume_size_bytes=volume.size_bytes if volume else None,
            project_id=volume.project_id if volume else None,
            detail=detail,
            fsid=pool[0],
            written_bytes=None,
        )

    def age(made_at: float | None) -> int | None:
        return None if made_at is None else max(0, round(now - made_at))

    def of_orphan(orphan: Orphan) -> AuditRow:
        image, volume = orphan
        detail = f"a second copy: the volume is on {volume.backend}" if volume else None
        found = row(image.pool_key, image.name, image.size_bytes, volume, detail)
        return replace(found, age_seconds=age(created_at[image]), written_bytes=written.get(image))

    def of_missing(missing: Missing) -> AuditRow:
        volume, pool, found = missing
        detail = None
        if found:
            where = "pool" if found.place is Place.LISTED else "the trash of pool"
            detail = f"an image of this name is in {where} {pool_names[found.pool_key]}"
        return row(pool, name_template % volume.name_id, volume.size_bytes, volume, detail)

    def of_mismatched(mismatched: Mismatched) -> AuditRow:
        volume, image = mismatched
        excess = image.size_bytes - volume.size_bytes
        detail = (
            f"{human_bytes(abs(excess))} {'larger' if excess > 0 else 'smaller'} than in Cinder"
        )
        found = row(image.pool_key, image.name, image.size_bytes, volume, detail)
        return replace(found, written_bytes=written.get(image))

    return Audit(
        orphans=_largest_first(map(of_orphan, findings.orphans)),
        missing=_largest_first(map(of_missing, findings.missing)),
        mismatched=_largest_first(map(of_mismatched, findings.mismatched)),
        checked_volume_count=findings.checked_count,
        busy_volume_count=findings.busy_count,
        other_volume_count=findings.elsewhere_count,
        problems=problems,
        complete=not problems,
    )


def _largest_first(rows: Iterable[AuditRow]) -> tuple[AuditRow, ...]:
    return tuple(sorted(rows, key=lambda row: (-row.size_bytes, row.name, row.pool)))
