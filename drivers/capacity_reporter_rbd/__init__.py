"""All that talks to Ceph. It only ever reads."""
