"""Where Ceph's images and Cinder's volumes disagree."""
