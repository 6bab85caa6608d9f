"""How the disks stand, and what to do. `judge.Assessment` has the one verdict."""
