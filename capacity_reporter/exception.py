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


class CloudError(CapacityReporterError):
    """Keystone or Cinder could not be used."""


class NotInCatalog(CloudError):
    """The cloud has no such service, so that holds nothing."""


class Refused(CloudError):
    """Cinder turned a request down, and changed nothing."""


class VolumeChanged(Refused):
    """The volume is gone, or no longer in a state that allows the request."""


class Objection(Exception):
    """Why a move is skipped, as a sentence about the volume."""


class NotYet(Objection):
    """An objection that may pass if the move waits."""
