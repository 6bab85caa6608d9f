"""`capacity-reporter serve`."""

import argparse

from oslo_config import cfg
from oslo_log import log

from capacity_reporter.conf import backends, files, options
from capacity_reporter.exception import ConfigurationError


def run(arguments: argparse.Namespace) -> int:
    _select_threading_backend()
    from capacity_reporter import rpc, service

    conf = cfg.ConfigOpts()
    log.register_options(conf)
    files.load(arguments.config, conf)
    settings, found = options.read_settings(conf), backends.rbd_backends(conf)
    try:
        log.setup(conf, "capacity-reporter")
    except (OSError, cfg.Error, log.LogConfigError) as error:
        raise ConfigurationError(
            f"cannot set up logging ({error}); run as the cinder user, or give --log-file"
        ) from None
    if not conf.debug:
        rpc.quieten_driver()
    return service.run(conf, service.ReporterService(conf, settings, found))


def _select_threading_backend() -> None:
    try:
        from oslo_service import backend

        backend.init_backend(backend.BackendType.THREADING)
    except (AttributeError, ImportError, ValueError):
        raise ConfigurationError(
            "serve needs oslo.service[threading] 4.2 or newer; beside an older Cinder, install "
            "capacity-reporter in a virtual environment of its own"
        ) from None
