"""Reading Ceph and OpenStack into a `Survey`."""
