"""Our log lines go wherever Cinder's own go."""

import logging


class _ToCinder(logging.Handler):
    """It looks for Cinder's handlers each time, since a reload replaces them."""

    def emit(self, record: logging.LogRecord) -> None:
        logging.getLogger("cinder").handle(record)


def follow_cinder() -> None:
    """Call this once logging is set up.

    A `log_config_append` may give handlers to the logger `cinder` alone, as openstack-helm's does.
    One that also configures `capacity_reporter` is left as it is.
    """
    ours, cinder = logging.getLogger("capacity_reporter"), logging.getLogger("cinder")
    for handler in [each for each in ours.handlers if isinstance(each, _ToCinder)]:
        ours.removeHandler(handler)
        ours.setLevel(logging.NOTSET)
        ours.propagate = True
    if cinder.handlers and not ours.handlers and ours.level == logging.NOTSET:
        ours.addHandler(_ToCinder())
        ours.setLevel(cinder.getEffectiveLevel())
        ours.propagate = False
