"""Writes `etc/grafana-dashboard.json`. Run it as `tools/test -e dashboard`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    table,
    timeseries,
)
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import VizOrientation
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from capacity_reporter.views.verdict.rows import Urgency

PATH = Path(__file__).parent.parent / "etc" / "grafana-dashboard.json"
_SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")
_CHOSEN = '{fsid=~"$fsid", pool=~"$pool"}'
_LATEST = common.ReduceDataOptions().calcs(["lastNotNull"])
# A bar gauge with hundreds of pools cannot be read.
_MOST_BARS = 12


def _of_pools(name: str, across_reporters: str = "max") -> str:
    return f"{across_reporters} by (fsid, pool) (capacity_reporter_pool_{name}{_CHOSEN})"


def _query(expression: str, legend: str = "{{pool}}") -> Any:
    return prometheus.Dataquery().ref_id("A").expr(expression).legend_format(legend)


def _colours(lowest: str, *steps: tuple[float, str]) -> Any:
    thresholds = [model.Threshold(value, colour) for value, colour in [(None, lowest), *steps]]
    return dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(thresholds)


def _panel(kind: Any, title: str, description: str, columns: int, rows: int) -> Any:
    panel = kind.Panel().title(title).description(description).datasource(_SOURCE)
    return panel.span(columns).height(rows)


def _counter(title: str, description: str, expression: str) -> Any:
    panel = _panel(stat, title, description, columns=6, rows=4)
    return (
        panel.with_target(_query(expression, title).instant())
        .reduce_options(_LATEST)
        .thresholds(_colours("green", (1, "red")))
    )


def _bars(title: str, description: str, expression: str) -> Any:
    panel = _panel(bargauge, title, description, columns=8, rows=9)
    return (
        panel.with_target(_query(expression).instant())
        .reduce_options(_LATEST)
        .orientation(VizOrientation.HORIZONTAL)
        .display_name("${__field.labels.pool}")
        .min(0)
    )


def _fullness(title: str, description: str, part: str) -> Any:
    bars = _bars(title, description, f"sort_desc(topk({_MOST_BARS}, {part}))")
    # Ceph's default nearfull ratio: a threshold cannot be a query.
    return bars.unit("percentunit").max(1).thresholds(_colours("blue", (0.85, "red")))


def _forecast(title: str, description: str, record: str) -> Any:
    soonest = f"sort(bottomk({_MOST_BARS}, pool:capacity_reporter_{record}:deriv7d{_CHOSEN}))"
    return (
        _bars(title, f"{description} It needs recording-rules.yml.", soonest)
        .unit("suffix: days")
        .decimals(0)
        .no_value("No pool is growing, or there are under 6 hours of history")
        .thresholds(_colours("blue"))
    )


def _history(title: str, description: str, name: str, unit: str) -> Any:
    panel = _panel(timeseries, title, description, columns=12, rows=9)
    return panel.with_target(_query(_of_pools(name)).range()).unit(unit).min(0)


def _of_monitor(name: str, *labels: str) -> str:
    by = ", ".join(("fsid", *labels))
    return f'max by ({by}) (capacity_reporter_{name}{{fsid=~"$fsid"}})'


def _monitor_s_panels() -> Iterator[Any]:
    needs = "It needs `capacity-reporter monitor`."
    verdicts = {
        str(urgency.value): model.ValueMappingResult(text=urgency.label, color=colour)
        for urgency, colour in zip(Urgency, ("green", "orange", "red"), strict=True)
    }
    yield (
        _panel(stat, "Verdict", f"For each set of disks. {needs}", columns=8, rows=6)
        .with_target(_query(_of_monitor("disks_urgency", "disks"), "{{disks}}").instant())
        .reduce_options(_LATEST)
        .mappings([model.ValueMap(options=verdicts)])
    )
    earliest = 'capacity_reporter_disks_nearfull_timestamp_seconds{fsid=~"$fsid", bound="earliest"}'
    for title, text, expression, unit, least in (
        (
            "Writable until Ceph could not recover",
            "It is negative once the worst loss would stall in backfill.",
            _of_monitor("disks_recoverable_bytes", "disks"),
            "bytes",
            0,
        ),
        (
            "Days until the disks are nearly full, at the earliest",
            "By the forecast from the daily captures.",
            f"(min by (fsid, disks) ({earliest}) - time()) / 86400",
            "suffix: days",
            90,
        ),
    ):
        yield (
            _panel(stat, title, f"{text} {needs}", columns=8, rows=6)
            .with_target(_query(expression, "{{disks}}").instant())
            .reduce_options(_LATEST)
            .unit(unit)
            .thresholds(_colours("red", (least, "green")))
        )
    images = _of_monitor("image_growth_bytes_per_second", "image", "owner", "project")
    projects = _of_monitor("project_written_bytes", "disks", "project")
    for title, expression, legend, unit in (
        ("Growth", _of_monitor("disks_growth_bytes_per_second", "disks"), "{{disks}}", "binBps"),
        ("Fastest images", images, "{{owner}} {{project}} {{image}}", "binBps"),
        ("Largest projects, written", f"topk(10, {projects})", "{{project}} {{disks}}", "bytes"),
    ):
        panel = _panel(timeseries, title, f"Before replication. {needs}", columns=8, rows=9)
        yield panel.with_target(_query(expression, legend).range()).unit(unit)


def _panels() -> Iterator[Any]:
    yield from _monitor_s_panels()
    ratio, allowed = _of_pools("virtual_usage_ratio"), _of_pools("allowed_ratio", "min")
    quota_use = f"{_of_pools('quota_used_bytes')} / {_of_pools('quota_bytes')}"
    yield _counter(
        "Nearly full pools",
        "An OSD or a quota of theirs is at Ceph's nearfull ratio, or Ceph has flagged them.",
        f"count({_of_pools('nearly_full')} == 1) or vector(0)",
    )
    yield _counter(
        "Pools over their allowed ratio",
        "Counting every pool on the same disks, their ratio is above max_over_subscription_ratio. "
        "Only VirtualUsageFilter enforces that: Cinder judges each pool by its own total.",
        f"count({ratio} > {allowed}) or vector(0)",
    )
    yield _counter(
        "Incomplete pools",
        "Some images on their disks are not counted, so their ratios may be too low.",
        f"count({_of_pools('complete')} == 0) or vector(0)",
    )
    yield _counter(
        "Faults",
        "Logins, clusters, backends and pools that a reporter cannot read now.",
        "sum(capacity_reporter_faults)",
    )
    yield _fullness(
        "Fullest OSD, highest pools",
        "How full the fullest of each pool's OSDs is with written data.",
        _of_pools("fullest_osd_use"),
    )
    yield _fullness(
        "Quota used, highest pools",
        "What Ceph counts against the quota. Only pools with one are shown.",
        quota_use,
    )
    yield (
        _bars(
            "Provisioned / capacity, highest pools",
            "At 1, the pool would be just full if every image were written to its end.",
            f"sort_desc(topk({_MOST_BARS}, {ratio}))",
        )
        .decimals(2)
        .thresholds(_colours("blue"))
    )
    yield _forecast(
        "Days until the pool is nearly full",
        "If writing goes on as in the last 7 days.",
        "days_until_nearfull",
    )
    yield _forecast(
        "Days until written data fills the pool",
        "If writing goes on as in the last 7 days.",
        "days_until_full",
    )
    yield _forecast(
        "Days until the allowed ratio is passed",
        "If provisioning goes on as in the last 7 days.",
        "days_until_allowed_ratio",
    )
    yield _history(
        "Provisioned / capacity",
        "Lines close together mean balance.",
        "virtual_usage_ratio",
        "none",
    )
    yield _history(
        "Provisioned", "The size of the images with data in the pool.", "committed_bytes", "bytes"
    )
    yield _history("Written", "The data in the pool, before replication.", "stored_bytes", "bytes")
    yield _history(
        "Writable",
        "What can still be written before an OSD or the quota is nearly full. Pools on the same "
        "disks share it.",
        "writable_bytes",
        "bytes",
    )
    backends = (
        f"max by (fsid, pool, backend) (capacity_reporter_backend_info{_CHOSEN})"
        f" * on (fsid, pool) group_left () {ratio}"
    )
    names = {"backend": "Backend", "fsid": "Cluster", "pool": "Pool"}
    columns = {
        "excludeByName": {"Time": True},
        "renameByName": names | {"Value": "Provisioned / capacity"},
    }
    yield (
        _panel(table, "Backends", "Each Cinder backend, and the pool that gets its data.", 24, 9)
        .with_target(_query(backends).instant().format(PromQueryFormat.TABLE))
        .with_transformation(model.DataTransformerConfig(id_val="organize", options=columns))
        .decimals(2)
    )


def _choice(label_name: str, title: str, series: str) -> Any:
    return (
        dashboard.QueryVariable(label_name)
        .label(title)
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label_name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .current(model.VariableOption(text="All", value="$__all"))
        .multi(True)
        .include_all(True)
        .all_value(".*")
    )


def as_json() -> str:
    board = (
        dashboard.Dashboard("Ceph capacity for Cinder")
        .uid("capacity-reporter")
        .tags(["ceph", "cinder"])
        .time("now-7d", "now")
        .refresh("5m")
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(_choice("fsid", "Cluster", "capacity_reporter_pool_complete"))
        .with_variable(_choice("pool", "Pool", 'capacity_reporter_pool_complete{fsid=~"$fsid"}'))
    )
    for number, panel in enumerate(_panels(), start=1):
        board.with_panel(panel.id(number))
    return f"{JSONEncoder(sort_keys=True, indent=2).encode(board.build())}\n"


if __name__ == "__main__":
    PATH.write_text(as_json())
