"""The values of `[capacity_reporter]`, free of oslo.config so that `scan` need not import it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

DEFAULT_NAME_TEMPLATE = "volume-%s"


@dataclass(frozen=True)
class Preference:
    """What the operator wishes for one backend."""

    ratio_offset: float = 0.0
    is_avoided: bool = False


_NO_PREFERENCE = Preference()


@dataclass(frozen=True)
class Settings:
    ceph_user: str | None = None
    ceph_keyring: str | None = None
    ceph_timeout: float = 10
    count_trash: bool = True
    sweep_interval: int = 60
    sweep_max_reads_per_second: int = 500
    watchdog_timeout: int = 60
    metrics_port: int | None = None
    metrics_host: str = "127.0.0.1"
    max_report_age: int = 300
    pending_timeout: int = 300
    ratio_offsets: Mapping[str, float] = field(default_factory=dict, hash=False)
    avoid_backends: tuple[str, ...] = ()
    weight_multiplier: float = 1.0
    observe_only: bool = False
    map_interval: int = 60
    refuse_nearly_full: bool = False

    def preference(self, backend: str) -> Preference:
        if not self.ratio_offsets and not self.avoid_backends:
            return _NO_PREFERENCE
        names = names_of(backend)
        return Preference(
            next((self.ratio_offsets[name] for name in names if name in self.ratio_offsets), 0.0),
            any(name in self.avoid_backends for name in names),
        )


def service_of(backend: str) -> str:
    """`host@section`. The name after the `#` changes with `volume_backend_name`."""
    return backend.partition("#")[0]


def names_of(backend: str) -> tuple[str, str, str]:
    """An option may name a backend as `host@section#pool`, `host@section` or `section`."""
    service = service_of(backend)
    return backend, service, service.rpartition("@")[2]


@dataclass(frozen=True)
class Login:
    """How to reach one Ceph cluster as one client. Empty fields mean librados's defaults."""

    ceph_conf: str = ""
    user: str | None = None
    cluster_name: str = "ceph"
    keyring: str | None = None
    # As `rbd` does, and Cinder does not.
    reads_ceph_args: bool = False

    def __str__(self) -> str:
        return f"client.{self.user or 'admin'} with {self.ceph_conf or 'the default ceph.conf'}"


@dataclass(frozen=True)
class Backend:
    """An RBD backend, named as the scheduler names it: `host@section` or `cluster@section`."""

    name: str
    login: Login
    pool: str
    dynamic_total: bool = True
    reports_itself: bool = False
    # Its max_over_subscription_ratio, unless that is `auto`.
    allowed_ratio: float | None = None
    replication_targets: tuple[Login, ...] = ()
    volume_driver: str | None = field(default=None, compare=False)
    disk_geometry: str | None = field(default=None, compare=False)
    # At `rbd_max_clone_depth = 0` a clone is a plain copy, which nothing in Ceph protects.
    copies_clones: bool = field(default=False, compare=False)
