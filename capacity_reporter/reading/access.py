"""From what an operator gives, to a watcher of Ceph and a login to OpenStack."""

import functools
import importlib
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from capacity_reporter.exception import BadLogin, ConfigurationError
from capacity_reporter.reading.ceph_args import with_ceph_args
from capacity_reporter.settings import Backend, Login, Settings
from capacity_reporter.survey.value import Configuration
from capacity_reporter.watch.driver import Connect
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
    from oslo_config import cfg

    from capacity_reporter.cloud.cinder import Cinder


@dataclass(frozen=True)
class Access:
    # oslo.config's arguments, such as `--config-file=PATH`.
    config: Sequence[str] = ()
    ceph_conf: str | None = None
    user: str | None = None
    keyring: str | None = None
    timeout: float | None = None
    os_cloud: str | None = None
    # Each other volume host, with the path of its cinder.conf.
    host_configs: Sequence[tuple[str, str]] = ()
    # Whether `config` was found, and not given.
    is_config_default: bool = False

    def with_default_config(self) -> "Access":
        """With the cinder.conf of this host, if none was given and that has an RBD backend."""
        from capacity_reporter.conf import backends, files, hosts

        if self.config or not (found := hosts.default_arguments()):
            return self
        try:
            backends.rbd_backends(files.load(found))
        except ConfigurationError:
            return self
        return replace(self, config=found, is_config_default=True)

    @property
    def has_login(self) -> bool:
        """Whether there is one for OpenStack, for a command that can also do without."""
        variables = ("OS_CLOUD", "OS_AUTH_URL", "OS_ENDPOINT")
        return bool(self.os_cloud) or any(map(os.environ.get, variables))

    def check(self) -> None:
        """Raise `ConfigurationError` for what is wrong whether or not any server answers."""
        self.configuration(self.watcher().settings)
        if self.has_login:
            _need_the_sdk()
            from capacity_reporter.cloud.login import connect

            connect(self.os_cloud)

    def log_in(self) -> "Cinder":
        _need_the_sdk()
        from capacity_reporter.cloud import cinder

        return cinder.log_in(self.os_cloud)

    def watcher(self, named_pools: Collection[str] = (), connect: Connect | None = None) -> Watcher:
        """`named_pools` are walked even if they are tagged for another use."""
        if self.timeout is not None and not 0 < self.timeout <= 3600:
            raise ConfigurationError(
                "--timeout is out of range; give more than 0, and at most 3600"
            )
        if self.ceph_conf and self.config and not self.is_config_default:
            raise ConfigurationError(
                "--ceph-conf and --config-file both name the cluster; give one"
            )
        settings, logins = Settings(), []
        if self.ceph_conf or not self._confs:
            logins = [with_ceph_args(Login(self.ceph_conf or "", self.user, keyring=self.keyring))]
        if self._confs:
            from capacity_reporter.conf import options

            settings = options.read_settings(self._confs[0])
            if self.user or self.keyring:
                settings = replace(settings, ceph_user=self.user, ceph_keyring=self.keyring)
        settings = replace(settings, ceph_timeout=self.timeout or settings.ceph_timeout)
        return Watcher(settings, self._backends, logins, named_pools, connect=connect)

    def configuration(self, settings: Settings) -> Configuration:
        if not self._confs:
            return Configuration(copying_clones=())
        from capacity_reporter.conf import hosts

        backends = self._backends
        return Configuration(
            hosts.name_template(self._confs[0]),
            settings.count_trash,
            dict(settings.ratio_offsets),
            settings.avoid_backends,
            {each.name: each.volume_driver for each in backends if each.volume_driver},
            {each.name: each.disk_geometry for each in backends if each.disk_geometry},
            tuple(each.name for each in backends if each.copies_clones),
            hosts.hint_filters(self._confs),
        )

    @functools.cached_property
    def _confs(self) -> "list[cfg.ConfigOpts]":
        """This host's comes first."""
        if not (self.config or self.host_configs):
            return []
        # Importing oslo.config would slow a plain `scan` down.
        from capacity_reporter.conf import files, hosts

        return [*map(files.load, filter(None, [self.config])), *hosts.load(self.host_configs)]

    @functools.cached_property
    def _backends(self) -> list[Backend]:
        if not self._confs:
            return []
        from capacity_reporter.conf import hosts

        return hosts.all_backends(self._confs)


def _need_the_sdk() -> None:
    try:
        importlib.import_module("capacity_reporter.cloud.cinder")
    except ImportError as error:
        raise BadLogin(
            f"this needs openstacksdk ({error}); install it with "
            "`pip install 'capacity-reporter[openstack]'`"
        ) from None
