"""The RBD backends of a `cinder.conf`, found as cinder-volume finds them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from oslo_config import cfg, types

from capacity_reporter.conf import files
from capacity_reporter.exception import ConfigurationError
from capacity_reporter.settings import Backend, Login

_SHARED = "backend_defaults"
_OUR_VOLUME_DRIVER = "capacity_reporter_rbd.cinder_driver.VirtualUsageRBDDriver"
_DEFAULT_ALLOWED_RATIO = "20.0"
# As in Cinder, a backend's section has no defaults: what it leaves out comes from the shared one.
_CINDER_DEFAULTS = {
    "volume_driver": "cinder.volume.drivers.lvm.LVMVolumeDriver",
    "volume_backend_name": None,
    "disk_geometry": None,
    "rbd_pool": "rbd",
    "rbd_user": None,
    "rbd_ceph_conf": "",
    "rbd_cluster_name": "ceph",
}


def _register(conf: cfg.ConfigOpts, section: str) -> None:
    shared = section == _SHARED
    for name, default in _CINDER_DEFAULTS.items():
        conf.register_opt(cfg.StrOpt(name, default=default if shared else None), section)
    conf.register_opt(cfg.BoolOpt("report_dynamic_total_capacity", default=shared or None), section)
    conf.register_opt(cfg.StrOpt("backend_host"), section)
    conf.register_opt(cfg.IntOpt("rbd_max_clone_depth", default=5 if shared else None), section)
    conf.register_opt(
        cfg.MultiOpt("replication_device", item_type=types.Dict(), secret=True), section
    )
    default = _DEFAULT_ALLOWED_RATIO if shared else None
    conf.register_opt(cfg.StrOpt("max_over_subscription_ratio", default=default), section)


def rbd_backends(conf: cfg.ConfigOpts) -> list[Backend]:
    sections = list(dict.fromkeys(filter(None, files.value(conf, "enabled_backends") or [])))
    for section in (_SHARED, *sections):
        _register(conf, section)
    backends = [_backend(conf, section) for section in sections if _is_rbd(conf, section)]
    if not backends:
        listed = ", ".join(sections) or "not set"
        raise files.missing(conf, f"no RBD backend among enabled_backends ({listed})")
    return backends


def _option(conf: cfg.ConfigOpts, section: str, name: str) -> Any:
    own = files.value(conf, name, section)
    return files.value(conf, name, _SHARED) if own is None else own


def _is_rbd(conf: cfg.ConfigOpts, section: str) -> bool:
    """Cinder may not be importable here, so a subclass is known by its name or its options."""
    driver = _option(conf, section, "volume_driver")
    if "rbd" in driver.lower():
        return True
    rbd_options = (name for name in _CINDER_DEFAULTS if name.startswith("rbd_"))
    return not driver.startswith("cinder.volume.drivers.") and any(
        _option(conf, section, name) != _CINDER_DEFAULTS[name] for name in rbd_options
    )


def _backend(conf: cfg.ConfigOpts, section: str) -> Backend:
    cluster = (files.value(conf, "cluster") or "").strip()
    host = files.value(conf, "backend_host", section) or files.value(conf, "host")
    return Backend(
        name=f"{cluster or host}@{section}",
        login=Login(
            ceph_conf=_option(conf, section, "rbd_ceph_conf"),
            user=_option(conf, section, "rbd_user") or None,
            cluster_name=_option(conf, section, "rbd_cluster_name"),
        ),
        pool=_option(conf, section, "rbd_pool"),
        dynamic_total=_option(conf, section, "report_dynamic_total_capacity"),
        reports_itself=_option(conf, section, "volume_driver") == _OUR_VOLUME_DRIVER,
        allowed_ratio=_allowed_ratio(_option(conf, section, "max_over_subscription_ratio")),
        replication_targets=replication_logins(
            _option(conf, section, "replication_device") or (), _option(conf, section, "rbd_user")
        ),
        volume_driver=_option(conf, section, "volume_driver"),
        disk_geometry=_option(conf, section, "disk_geometry") or None,
        copies_clones=_option(conf, section, "rbd_max_clone_depth") <= 0,
    )


def replication_logins(devices: Iterable[Mapping[str, str]], user: str | None) -> tuple[Login, ...]:
    """How the RBD driver reaches each `replication_device`."""
    try:
        return tuple(
            Login(
                ceph_conf=device.get("conf", f"/etc/ceph/{device['backend_id']}.conf"),
                user=device.get("user", user or "cinder"),
                cluster_name=device["backend_id"],
            )
            for device in devices
        )
    except KeyError:
        raise ConfigurationError("a replication_device has no backend_id; add one") from None


def _allowed_ratio(setting: str) -> float | None:
    """Cinder takes a plain number or `auto`, and refuses anything else itself."""
    return float(setting) if re.fullmatch(r"\d{1,20}(\.\d*)?|\.\d+", setting) else None
