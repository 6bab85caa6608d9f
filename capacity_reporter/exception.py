"""Every message is one line that names the cause and the remedy."""


class CapacityReporterError(Exception):
    exit_status = 1


class ConfigurationError(CapacityReporterError):
    exit_status = 2


class BadLogin(ConfigurationError):
    """The login to OpenStack cannot even be tried."""


class CephError(CapacityReporterError):
    """Ceph could not be read."""


class AccessDenied(CephError):
    """The key is valid, but may not read this."""


class BrokerError(CapacityReporterError):
    """The message broker could not be used."""


class NoAnswer(CapacityReporterError):
    """The broker took a call that nobody answered."""


class BadMessage(CapacityReporterError):
    """A report or a placement that must not be used."""
