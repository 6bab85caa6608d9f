"""The `[capacity_reporter]` group."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from oslo_config import cfg

from capacity_reporter.conf import files
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import Settings

GROUP = "capacity_reporter"

_OPTIONS: list[cfg.Opt] = [
    cfg.StrOpt(
        "ceph_user",
        help="A read-only Ceph user of the reporter's own, without the 'client.' prefix. It lets "
        "the reporter count neighbouring pools that the backends' keys may not read.",
    ),
    cfg.StrOpt(
        "ceph_keyring",
        help="The keyring file of ceph_user. By default it is found through each backend's "
        "ceph.conf.",
    ),
    cfg.IntOpt(
        "ceph_timeout",
        default=Settings.ceph_timeout,
        min=1,
        max=3600,
        help="Seconds to wait for any one answer from Ceph. Keep it well below watchdog_timeout.",
    ),
    cfg.BoolOpt(
        "count_trash",
        default=Settings.count_trash,
        help="Count images in the RBD trash as committed.",
    ),
    cfg.IntOpt(
        "sweep_interval",
        default=Settings.sweep_interval,
        min=1,
        help="Seconds in which every image header is read again, to find resizes made outside "
        "Cinder. The reads are spread over the interval.",
    ),
    cfg.IntOpt(
        "sweep_max_reads_per_second",
        default=Settings.sweep_max_reads_per_second,
        min=1,
        help="The most requests a second that the reporter sends to one cluster's OSDs, besides "
        "the first read of each image. On a large cluster this makes a sweep last longer than "
        "sweep_interval.",
    ),
    cfg.IntOpt(
        "map_interval",
        default=Settings.map_interval,
        min=1,
        max=240,
        help="Seconds between two reads of the cluster's maps and statistics, which show a new "
        "pool, a quota or a full OSD. Each read writes six to ten lines to Ceph's audit log.",
    ),
    cfg.IntOpt(
        "watchdog_timeout",
        default=Settings.watchdog_timeout,
        min=5,
        help="Seconds after which a worker that is stuck is killed and replaced.",
    ),
    cfg.PortOpt(
        "metrics_port",
        min=1,
        help="Serve Prometheus metrics on this port. Off by default.",
    ),
    cfg.StrOpt(
        "metrics_host",
        default=Settings.metrics_host,
        help="The address that the metrics are served on.",
    ),
    cfg.IntOpt(
        "max_report_age",
        default=Settings.max_report_age,
        min=10,
        help="Set it alike for schedulers and reporters. Seconds after which a pool's count "
        "expires: its backend has Cinder's own numbers again, and its neighbours are incomplete.",
    ),
    cfg.IntOpt(
        "pending_timeout",
        default=Settings.pending_timeout,
        min=1,
        help="Set it alike for schedulers and reporters. Seconds after which a placement that no "
        "report has shown is no longer charged, provided that its pool has been swept since.",
    ),
    cfg.ListOpt(
        "ratio_offsets",
        default=[],
        help="Read by the scheduler and by rebalance. BACKEND:NUMBER pairs, such as "
        "fast:-0.2,old:0.5. The number is added to the backend's ratio when backends are ranked, "
        "so a negative one prefers it. BACKEND is a section's name, or host@section.",
    ),
    cfg.ListOpt(
        "avoid_backends",
        default=[],
        help="Read by the scheduler and by rebalance. Backends to keep new volumes off, each as a "
        "section's name or host@section. They rank last, but are never refused.",
    ),
    cfg.FloatOpt(
        "weight_multiplier",
        default=Settings.weight_multiplier,
        min=0,
        max=10**6,
        help="Read by the scheduler. How much VirtualUsageWeigher counts beside other weighers.",
    ),
    cfg.BoolOpt(
        "observe_only",
        default=Settings.observe_only,
        help="Read by the scheduler. Place volumes exactly as Cinder would without the plugin, "
        "and log what the plugin would have chosen.",
    ),
    cfg.BoolOpt(
        "refuse_nearly_full",
        default=Settings.refuse_nearly_full,
        help="Read by the scheduler. Have VirtualUsageFilter refuse a new volume on a pool whose "
        "disks or quota are nearly full of written data. Extends, snapshots and deletes still "
        "pass. When every pool is nearly full, no volume can be created.",
    ),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, _OPTIONS)]


def read_settings(
    conf: cfg.ConfigOpts, on_error: Callable[[ConfigurationError], None] | None = None
) -> Settings:
    """With `on_error`, a bad option is passed to it, and the others still hold."""
    conf.register_opts(_OPTIONS, GROUP)
    values = {}
    for option in _OPTIONS:
        try:
            values[option.dest] = _value(conf, option.dest)
        except ConfigurationError as error:
            if on_error is None:
                raise
            on_error(error)
            if option.dest == "observe_only":
                # Whoever mistyped this did not mean to change where volumes go.
                values[option.dest] = True
    return Settings(**values)


def _value(conf: cfg.ConfigOpts, name: str) -> Any:
    value = files.value(conf, name, GROUP)
    if name == "ratio_offsets":
        return dict(map(_offset, filter(None, value)))
    if isinstance(value, list):
        return tuple(filter(None, value))
    # An option that is left empty reads as None.
    return getattr(Settings, name) if value is None else value


def _offset(pair: str) -> tuple[str, float]:
    # Not a DictOpt, which splits at the first colon: `rbd:volumes@ceph` is a common name.
    backend, _, number = pair.rpartition(":")
    with contextlib.suppress(ValueError):
        if backend.strip() and math.isfinite(offset := float(number)):
            return backend.strip(), offset
    raise ConfigurationError(
        f"ratio_offsets in [{GROUP}] has {pair!r}; write BACKEND:NUMBER, as in fast:-0.2,old:0.5"
    )
