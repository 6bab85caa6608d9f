"""Who is filling the disks: what has changed between two readings."""
