"""The words about an audit that the table and the page share."""

from collections.abc import Iterator

from capacity_reporter.text import human_bytes
from capacity_reporter.views.audit.rows import Audit

MEANINGS = {
    "orphan": "An image that is named like a volume, but that no volume uses.",
    "missing": "A volume that has no readable image in its backend's pool.",
    "mismatched": "An image whose size is not that of its volume.",
}


def conclusions(audit: Audit) -> Iterator[str]:
    orphaned = sum(row.size_bytes for row in audit.orphans)
    sizes = [row.written_bytes for row in audit.orphans]
    written = "at least " * (None in sizes) + human_bytes(sum(filter(None, sizes)))
    yield (
        f"Volumes checked: {audit.checked_volume_count:,}. "
        f"Missing: {len(audit.missing):,}. Mismatched: {len(audit.mismatched):,}. "
        f"Orphans: {len(audit.orphans):,}"
        + (
            f", with {human_bytes(orphaned)} provisioned and {written} written."
            if orphaned
            else "."
        )
    )
    if busy := audit.busy_volume_count:
        yield f"Volumes not checked because they are changing, or in an error state: {busy:,}."
    if other := audit.other_volume_count:
        yield f"Volumes not checked because their backend is elsewhere, or is down: {other:,}."
    if audit.orphans:
        yield (
            "An orphan may be a volume that was unmanaged on purpose, or one of another cloud that "
            "shares the pool. Look at it with `rbd status` before you remove it."
        )
