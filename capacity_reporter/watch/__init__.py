"""Keeping the counts of every pool current, with no call that waits on Ceph."""
