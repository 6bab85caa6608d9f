"""An old cloud, with a history and nearly full disks. `cloud.AgedCloud` starts it."""
