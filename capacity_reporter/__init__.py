"""Virtual usage of Ceph RBD pools, reported to Cinder's scheduler."""
