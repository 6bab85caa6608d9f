"""From what an operator gives, to a watcher of Ceph and a login to OpenStack."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from capacity_reporter.exception import BadLogin, ConfigurationError
from capacity_reporter.settings import Login, Settings
from capacity_reporter.survey._ceph_args import with_ceph_args
from capacity_reporter.survey._value import DEFAULT_NAME_TEMPLATE, Configuration
from capacity_reporter.watch.watcher import Watcher

if TYPE_CHECKING:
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

    @property
    def has_login(self) -> bool:
        """Whether there is one for OpenStack, for a command that can also do without."""
        variables = ("OS_CLOUD", "OS_AUTH_URL", "OS_ENDPOINT")
        return bool(self.os_cloud) or any(map(os.environ.get, variables))

    def log_in(self) -> "Cinder":
        try:
            from capacity_reporter.cloud import cinder
        except ImportError as error:
            raise BadLogin(
                f"this needs openstacksdk ({error}); install it with "
                "`pip install 'capacity-reporter[openstack]'`"
            ) from None
        return cinder.log_in(self.os_cloud)

    def watcher(self, named_pools: Collection[str] = ()) -> Watcher:
        """`named_pools` are walked even if they are tagged for another use."""
        if self.timeout is not None and not 0 < self.timeout <= 3600:
            raise ConfigurationError(
                "--timeout is out of range; give more than 0, and at most 3600"
            )
        if not self.config:
            settings = Settings(ceph_timeout=self.timeout or Settings.ceph_timeout)
            login = with_ceph_args(Login(self.ceph_conf or "", self.user, keyring=self.keyring))
            return Watcher(settings, logins=[login], named_pools=named_pools)
        if self.ceph_conf:
            raise ConfigurationError(
                "--ceph-conf and --config-file both name the cluster; give one"
            )
        # Importing oslo.config would slow a plain `scan` down.
        from capacity_reporter.conf import backends, files, options

        conf = files.load(self.config)
        settings = options.read_settings(conf)
        if self.user or self.keyring:
            settings = replace(settings, ceph_user=self.user, ceph_keyring=self.keyring)
        settings = replace(settings, ceph_timeout=self.timeout or settings.ceph_timeout)
        return Watcher(settings, backends.rbd_backends(conf), named_pools=named_pools)

    def name_template(self) -> str:
        """Cinder's `volume_name_template`."""
        if not self.config:
            return DEFAULT_NAME_TEMPLATE
        from oslo_config import cfg

        from capacity_reporter.conf import files

        conf = files.load(self.config)
        conf.register_opt(cfg.StrOpt("volume_name_template", default=DEFAULT_NAME_TEMPLATE))
        template: str = files.value(conf, "volume_name_template")
        if template.count("%") != 1 or "%s" not in template:
            raise ConfigurationError(
                "volume_name_template must have one %s and no other %; correct it"
            )
        return template


def configuration_of(watcher: Watcher, name_template: str) -> Configuration:
    settings, backends = watcher.settings, watcher.backends
    return Configuration(
        name_template,
        settings.count_trash,
        dict(settings.ratio_offsets),
        settings.avoid_backends,
        {each.name: each.volume_driver for each in backends if each.volume_driver},
        {each.name: each.disk_geometry for each in backends if each.disk_geometry},
    )
