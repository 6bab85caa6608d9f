"""Virtual usage of Ceph RBD pools, reported to Cinder's scheduler."""

__version__ = "0.4.0"
