"""What a loss of disks does, placement group by placement group. Pure."""
