"""Reading `cinder.conf`."""
