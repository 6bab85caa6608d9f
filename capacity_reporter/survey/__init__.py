"""All the reading of Ceph and OpenStack that the commands do. Scripts use `api`."""
