"""The views' answers as Prometheus metrics."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timezone

from prometheus_client.core import GaugeMetricFamily, Metric

from capacity_reporter.model.census import ImageRecord
from capacity_reporter.survey.value import Survey
from capacity_reporter.text import printable
from capacity_reporter.views.growth.top import Growth
from capacity_reporter.views.holdings.groups import ProjectRow, project_rows
from capacity_reporter.views.losses.room import disk_rooms
from capacity_reporter.views.verdict.judge import Assessment

_MOST_PROJECTS, _MOST_IMAGES = 500, 10
HELP = {
    "disks_urgency": "The verdict: 0 for nothing urgent, 1 for needs attention, 2 for act now.",
    "disks_recoverable_bytes": "What can be written before Ceph could not recover from a loss.",
    "disks_safe_ratio": "The low end of the safe ratio.",
    "disks_unused_bytes": "The most that reclaim finds that nothing uses.",
    "disks_nearfull_timestamp_seconds": "When the forecast expects the disks to be nearly full.",
    "disks_growth_bytes_per_second": "What Ceph has allocated since the survey before.",
    "disks_until_nearfull_seconds": "The time until an OSD is nearly full at that pace.",
    "disks_until_full_seconds": "The time until an OSD is full at that pace.",
    "image_growth_bytes_per_second": "What the fastest images have gained since the survey before.",
    "project_provisioned_bytes": "The total size of a project's images on these disks.",
    "project_written_bytes": "What those images and their snapshots have written, at least.",
    "survey_age_seconds": "The time since the disks were last read. +Inf if they never were.",
    "survey_complete": "1 if the last survey lacks nothing.",
    "survey_duration_seconds": "How long the last survey took.",
    "monitor_fault": "1 while something keeps the monitor from reading or writing this source.",
    "monitor_source_age_seconds": "The time since this source was last read whole, or written.",
    "monitor_unfinished_writes": "The files that the last run had not finished when it ended.",
}
# A metric's name, its labels and its value. A value that is unknown is left out.
Sample = tuple[str, Mapping[str, str | None], float | None]


def families(samples: Iterable[Sample]) -> list[Metric]:
    found: dict[str, GaugeMetricFamily] = {}
    for name, labels, value in samples:
        if value is not None:
            if name not in found:
                found[name] = GaugeMetricFamily(
                    f"capacity_reporter_{name}", HELP[name], labels=list(labels)
                )
            found[name].add_metric([printable(text or "") for text in labels.values()], value)
    return list(found.values())


def of_disks(assessment: Assessment, growth: Growth | None) -> Iterator[Sample]:
    paces = {(each.fsid, each.name): each for each in growth.disks()} if growth else {}
    for standing in assessment.standings:
        row, told = standing.outlook.row, assessment.row_of(standing)
        labels = {"fsid": row.fsid, "disks": row.name}
        yield "disks_urgency", labels, told.urgency
        yield "disks_recoverable_bytes", labels, told.recoverable_bytes
        yield "disks_safe_ratio", labels, row.safe_ratio_low
        yield "disks_unused_bytes", labels, told.unused_bytes
        for bound, day in (("earliest", row.nearfull_earliest), ("likely", row.nearfull_date)):
            yield "disks_nearfull_timestamp_seconds", labels | {"bound": bound}, _seconds(day)
        if not growth or not (pace := paces.get((row.fsid, row.name))):
            continue
        yield "disks_growth_bytes_per_second", labels, pace.growth_bytes_per_second
        yield "disks_until_nearfull_seconds", labels, pace.seconds_until_nearfull
        yield "disks_until_full_seconds", labels, pace.seconds_until_full
        for image in growth.images(_MOST_IMAGES, standing.outlook.disks):
            own = {
                "pool": "/".join(filter(None, (image.pool, image.namespace))),
                "image": image.name,
                "owner": image.owner_name or image.owner_id,
                "project": image.project_name or image.project_id,
                "server": image.server_name,
            }
            if image.grown_bytes > 0 and not image.in_trash:
                yield (
                    "image_growth_bytes_per_second",
                    {**labels, **own},
                    image.growth_bytes_per_second,
                )


def of_projects(survey: Survey) -> Iterator[Sample]:
    by_pool: dict[object, list[ImageRecord]] = defaultdict(list)
    for image in survey.need(survey.images):
        by_pool[image.data_pool_key].append(image)
    for fsid, report in survey.reports.items():
        for disks in disk_rooms(report):
            rows = project_rows(survey, [image for key in disks.keys for image in by_pool[key]])
            owned = [row for row in rows if row.project_id]
            groups: list[tuple[str | None, str | None, Sequence[ProjectRow]]] = [
                *((row.project_id, row.name, [row]) for row in owned[:_MOST_PROJECTS]),
                (
                    "",
                    "(the rest)",
                    [*owned[_MOST_PROJECTS:], *(r for r in rows if not r.project_id)],
                ),
            ]
            for id_, name, own in groups:
                labels = {
                    "fsid": fsid,
                    "disks": disks.shared.name,
                    "project_id": id_,
                    "project": name,
                }
                written = sum(r.written_at_least_bytes + r.snapshot_at_least_bytes for r in own)
                yield "project_provisioned_bytes", labels, sum(r.provisioned_bytes for r in own)
                yield "project_written_bytes", labels, written


def _seconds(day: date | None) -> float | None:
    return datetime.combine(day, time(), timezone.utc).timestamp() if day else None
