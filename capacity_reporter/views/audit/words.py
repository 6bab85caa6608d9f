"""An audit's findings under their public names, and the words that the table and the page share."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from capacity_reporter.model.census import ImageRecord, Place, PoolKey
from capacity_reporter.model.cinder import Volume
from capacity_reporter.text import human_bytes
from capacity_reporter.views.audit.compare import Findings, Mismatched, Missing, Orphan

Row = dict[str, Any]
_UNITS_OF_AGE = (("days", 86400), ("h", 3600), ("min", 60))
MEANINGS = {
    "orphan": "An image that is named like a volume, but that no volume uses.",
    "missing": "A volume that has no readable image in its backend's pool.",
    "mismatched": "An image whose size is not that of its volume.",
}


def rows_by_kind(
    findings: Findings,
    pool_names: Mapping[PoolKey, str],
    name_template: str,
    created_at: Mapping[ImageRecord, int | None],
    now: float,
    written: Mapping[ImageRecord, int | None] | None = None,
) -> dict[str, list[Row]]:
    def row(pool: PoolKey, name: str, size: int, volume: Volume | None, detail: str | None) -> Row:
        made = volume.created_at if volume else None
        return {
            "pool": pool_names[pool],
            "name": name,
            "size_bytes": size,
            "age_seconds": age(made.timestamp() if made else None),
            "volume_id": volume and volume.id,
            "volume_size_bytes": volume and volume.size_bytes,
            "project_id": volume and volume.project_id,
            "detail": detail,
            "fsid": pool[0],
            "written_bytes": None,
        }

    def written_in(image: ImageRecord) -> Row:
        return {"written_bytes": (written or {}).get(image)}

    def age(made_at: float | None) -> int | None:
        return None if made_at is None else max(0, round(now - made_at))

    def of_orphan(orphan: Orphan) -> Row:
        image, volume = orphan
        detail = f"a second copy: the volume is on {volume.backend}" if volume else None
        described = row((image.fsid, image.pool_id), image.name, image.size_bytes, volume, detail)
        return described | {"age_seconds": age(created_at[image])} | written_in(image)

    def of_missing(missing: Missing) -> Row:
        volume, pool, found = missing
        detail = None
        if found:
            where = "pool" if found.place is Place.LISTED else "the trash of pool"
            detail = f"an image of this name is in {where} {pool_names[found.fsid, found.pool_id]}"
        return row(pool, name_template % volume.name_id, volume.size_bytes, volume, detail)

    def of_mismatched(mismatched: Mismatched) -> Row:
        volume, image = mismatched
        excess = image.size_bytes - volume.size_bytes
        detail = (
            f"{human_bytes(abs(excess))} {'larger' if excess > 0 else 'smaller'} than in Cinder"
        )
        described = row((image.fsid, image.pool_id), image.name, image.size_bytes, volume, detail)
        return described | written_in(image)

    return {
        "orphans": _largest_first(map(of_orphan, findings.orphans)),
        "missing": _largest_first(map(of_missing, findings.missing)),
        "mismatched": _largest_first(map(of_mismatched, findings.mismatched)),
    }


def _largest_first(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (-row["size_bytes"], row["name"], row["pool"]))


def all_rows(document: Mapping[str, Any]) -> list[Row]:
    """Missing images come first, since they are what a user will notice."""
    kinds = {"missing": "missing", "mismatched": "mismatched", "orphans": "orphan"}
    return [{"kind": kind, **row} for key, kind in kinds.items() for row in document[key]]


def conclusions(document: Mapping[str, Any]) -> Iterator[str]:
    orphaned = sum(row["size_bytes"] for row in document["orphans"])
    sizes = [row.get("written_bytes") for row in document["orphans"]]
    written = "at least " * (None in sizes) + human_bytes(sum(filter(None, sizes)))
    yield (
        f"Volumes checked: {document['checked_volume_count']:,}. "
        f"Missing: {len(document['missing']):,}. Mismatched: {len(document['mismatched']):,}. "
        f"Orphans: {len(document['orphans']):,}"
        + (
            f", with {human_bytes(orphaned)} provisioned and {written} written."
            if orphaned
            else "."
        )
    )
    if busy := document["busy_volume_count"]:
        yield f"Volumes not checked because they are changing, or in an error state: {busy:,}."
    if other := document["other_volume_count"]:
        yield f"Volumes not checked because their backend is elsewhere, or is down: {other:,}."
    if document["orphans"]:
        yield (
            "An orphan may be a volume that was unmanaged on purpose, or one of another cloud that "
            "shares the pool. Look at it with `rbd status` before you remove it."
        )


def age_text(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    in_units = (
        f"{seconds // size:,} {unit}" for unit, size in _UNITS_OF_AGE if seconds >= 2 * size
    )
    return next(in_units, f"{seconds} s")
