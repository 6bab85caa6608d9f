"""How full the pools and disks are, with provisioned and with written data. No I/O."""
