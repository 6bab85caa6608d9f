"""The scheduler's `[capacity_reporter]`. Cinder passes nothing to the weighers that it makes."""

import functools
import logging

from oslo_config import cfg

from capacity_reporter.conf import options
from capacity_reporter.conf.logging import follow_cinder
from capacity_reporter.settings import Settings
from capacity_reporter.text import one_safe_line

LOG = logging.getLogger(__name__)


@functools.cache
def settings() -> Settings:
    # For a filter or a weigher that is enabled without our driver.
    follow_cinder()
    return options.read_settings(
        cfg.CONF,
        on_error=lambda error: LOG.warning("An option is ignored: %s", one_safe_line(error)),
    )
