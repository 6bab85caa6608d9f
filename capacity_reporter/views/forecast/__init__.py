"""When the disks will be full, how many to buy, and which ratio is safe. Pure."""
