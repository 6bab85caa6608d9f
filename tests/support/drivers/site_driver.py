from cinder.volume.drivers import rbd


class SiteDriver(rbd.RBDDriver):
    """A subclass whose name gives no hint of RBD."""
