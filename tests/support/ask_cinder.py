"""Prints the RBD backends that cinder-volume would start from each file, as a line of JSON."""

import json
import os
import sys
from unittest import mock

from cinder.cmd import volume  # First: it patches the standard library.

# isort: split
from cinder import objects
from oslo_config import cfg
from oslo_utils import importutils


def backends(path):
    objects.register_all()
    from cinder.volume import configuration, manager
    from cinder.volume.drivers import rbd

    cfg.CONF(["--config-file", path], project="cinder")
    with mock.patch.object(volume, "service") as service, mock.patch.object(volume, "session"):
        for section in filter(None, cfg.CONF.enabled_backends):
            volume._launch_service(mock.Mock(), section)
    for _, started in service.Service.create.call_args_list:
        options = configuration.Configuration(manager.volume_backend_opts, started["service_name"])
        if issubclass(importutils.import_class(options.volume_driver), rbd.RBDDriver):
            options.append_config_values(rbd.RBD_OPTS)
            yield started["cluster"] or started["host"], (options.rbd_pool, options.rbd_user)


for path in sys.argv[1:]:
    # Cinder's configuration is global, so each file gets a process of its own.
    if os.fork() == 0:
        print(json.dumps(dict(backends(path))), flush=True)
        os._exit(0)
    os.wait()
