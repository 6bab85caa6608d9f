"""The exit status of a command that reads Ceph."""

from capacity_reporter.model.census import Snapshot


def failure_status(snapshot: Snapshot) -> int:
    """The exit status of a command that could not count all that it needed."""
    return max((fault.error.exit_status for fault in snapshot.faults), default=1)
