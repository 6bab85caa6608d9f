"""Waiting for a Ceph that may never again have every placement group where it belongs."""

import time

from tools.sandbox.processes import SandboxError, wait_until

_MOVING = ("peering", "activating", "recover", "backfill", "creating", "laggy", "wait")


def groups(ceph):
    return ceph.command("pg dump", dumpcontents=["pgs_brief"])["pg_stats"]


def at_rest(ceph, stopped=frozenset()):
    """Each group by its id, once none has changed for a while and no OSD still has work on it.

    With no OSD `stopped`, that is when all are clean.
    """
    last, since = {}, time.monotonic()

    def is_busy(group):
        if not stopped:
            return not group["state"].startswith("active+clean")
        is_moving = any(word in group["state"] for word in _MOVING)
        return "stale" not in group["state"] and (is_moving or stopped & set(group["acting"]))

    def settled():
        nonlocal last, since
        now = {group["pgid"]: group for group in groups(ceph)}
        if now != last or any(map(is_busy, now.values())):
            last, since = now, time.monotonic()
        return time.monotonic() - since > 5 and now

    try:
        return wait_until(settled, "the placement groups to come to rest", 120)
    except SandboxError as error:
        raise SandboxError(f"{error}: {list(filter(is_busy, last.values()))}") from None


def protect_the_manager_s_pool(ceph):
    """It has the sandbox's single copy, and may be made some time after the OSDs are up."""
    [name] = wait_until(lambda: ceph.command("osd pool ls"), "the manager's pool", 90)
    ceph.command("osd pool set", pool=name, var="size", val="3")
    ceph.command("osd pool set", pool=name, var="crush_rule", val="hosts")
