"""Cinder's Ceph-iSCSI driver needs a gateway. To the scheduler and to a move, it is this."""

from cinder.volume.drivers import rbd


class GatewayRBDDriver(rbd.RBDDriver):
    STORAGE_PROTOCOL = "iSCSI"
