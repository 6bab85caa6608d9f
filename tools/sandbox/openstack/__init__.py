"""A whole OpenStack on the sandbox's Ceph. `stack.OpenStack` starts it."""
