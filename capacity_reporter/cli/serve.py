"""`capacity-reporter serve`."""

import argparse
import contextlib
import logging
from collections.abc import Sequence
from importlib import metadata
from typing import TYPE_CHECKING

from oslo_config import cfg
from oslo_log import log
from oslo_utils import importutils, versionutils

from capacity_reporter.conf import backends, files, options
from capacity_reporter.conf.logging import follow_cinder
from capacity_reporter.exception import CapacityReporterError, ConfigurationError
from capacity_reporter.text import one_safe_line

if TYPE_CHECKING:
    from capacity_reporter.service.process import ReporterService

LOG = logging.getLogger(__name__)


def add_flags(command: argparse.ArgumentParser) -> None:
    more = "oslo.log's flags, such as --debug and --log-file, are accepted too."
    command.description = f"{command.description}\n{more}"


def run(arguments: argparse.Namespace) -> int:
    _select_threading_backend()
    from capacity_reporter.service import process

    def reload() -> "ReporterService | None":
        try:
            # On a copy first, since loading a broken file would lose the values in use.
            _configure(arguments.config, _empty_conf(cfg.ConfigOpts()))
            return _configure(arguments.config, cfg.CONF)
        except CapacityReporterError as error:
            with contextlib.suppress(ConfigurationError):
                _set_up_logging(cfg.CONF)
            LOG.error("The old configuration stays in use: %s", one_safe_line(error))
            return None

    return process.run(cfg.CONF, _configure(arguments.config, _empty_conf(cfg.CONF)), reload)


def _empty_conf(conf: cfg.ConfigOpts) -> cfg.ConfigOpts:
    log.register_options(conf)
    return conf


def _configure(arguments: Sequence[str], conf: cfg.ConfigOpts) -> "ReporterService":
    from capacity_reporter.service import process

    files.load(arguments, conf)
    reporter = process.ReporterService(
        conf, options.read_settings(conf), backends.rbd_backends(conf)
    )
    _set_up_logging(conf)
    return reporter


def _set_up_logging(conf: cfg.ConfigOpts) -> None:
    from capacity_reporter import rpc

    if conf.use_journal and not importutils.try_import("systemd.journal"):
        raise ConfigurationError(
            "use_journal is true, but this Python has no systemd bindings; install systemd-python "
            "into it, or give --nouse-journal"
        )
    try:
        log.setup(conf, "capacity-reporter")
    except (OSError, RuntimeError, TypeError, ValueError, cfg.Error, log.LogConfigError) as error:
        raise ConfigurationError(
            f"cannot set up logging ({error}); correct the log options, run as the cinder user, "
            "or give --log-file"
        ) from None
    follow_cinder()
    if not conf.debug:
        rpc.quieten_driver()


def _select_threading_backend() -> None:
    """From 4.2 on, oslo.service needs this to do without eventlet. Older ones install eventlet."""
    if versionutils.convert_version_to_tuple(metadata.version("oslo.service")) >= (4, 2):
        from oslo_service import backend

        backend.init_backend(backend.BackendType.THREADING)
