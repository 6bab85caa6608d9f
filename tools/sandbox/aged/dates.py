"""Setting dates back to the days of the history. This alone is not done through the APIs."""

import calendar
import functools
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import rados
import rbd

from tools.sandbox.aged.cluster import POOLS
from tools.sandbox.aged.record import Record, Thing
from tools.sandbox.openstack.stack import OpenStack

_DAY_SECONDS = 24 * 3600
_TABLES = {
    "volume": ("cinder.volumes", "id", "launched_at"),
    "snapshot": ("cinder.snapshots", "id", "updated_at"),
    "backup": ("cinder.backups", "id", "updated_at", "data_timestamp"),
    "server": ("nova.instances", "uuid", "launched_at"),
    "image": ("glance.images", "id", "updated_at"),
}
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def set_dates_back(openstack: OpenStack, record: Record) -> None:
    """In OpenStack's databases, and in the headers of the RBD images."""
    openstack.database.execute(*(update for thing in record.made for update in _updates(thing)))
    by_id = {thing.id: thing for thing in record.made}
    for pool in POOLS:
        with openstack.ceph.client.open_ioctx(pool) as ioctx:
            for name in rbd.RBD().list(ioctx):
                set_header_back(ioctx, name, functools.partial(_made_for, by_id, name))


def _updates(thing: Thing) -> Iterator[str]:
    table, key, *columns = _TABLES[thing.kind]
    days = dict.fromkeys(("created_at", *columns), thing.age_days)
    if thing.kind == "volume":
        days["updated_at"] = thing.idle_days
    for column, count in days.items():
        change = f"{column} = {column} - INTERVAL {count} DAY"
        yield f"UPDATE {table} SET {change} WHERE {key} = '{thing.id}'"


def _made_for(by_id: dict[str, Thing], image: str, image_or_snapshot: str) -> tuple[int, int]:
    thing = by_id[_UUID.findall(f"{image}@{image_or_snapshot}")[-1]]
    return thing.age_days, thing.idle_days


def set_header_back(ioctx: Any, name: str, days: Callable[[str], tuple[int, int]]) -> None:
    """`days` gives the age and the idle time, from the name of the image or of a snapshot."""
    age_days, idle_days = days(name)
    with rbd.Image(ioctx, name, read_only=True) as image:
        header = f"rbd_header.{image.id()}"
        snapshots = [
            (snapshot, image.get_snap_timestamp(snapshot["id"])) for snapshot in image.list_snaps()
        ]
    with rados.ReadOpCtx() as read:
        pairs, _ = ioctx.get_omap_vals(read, "", "", 1000)
        ioctx.operate_read_op(read, header)
        values = dict(pairs)
    changed = {"create_timestamp": _earlier(values["create_timestamp"], 0, age_days)}
    for key in ("access_timestamp", "modify_timestamp"):
        changed[key] = _earlier(values[key], 0, idle_days)
    for snapshot, taken in snapshots:
        key = f"snapshot_{snapshot['id']:016x}"
        # The record's layout differs by release, so find the time in it.
        position = values[key].rindex(struct.pack("<I", calendar.timegm(taken.timetuple())))
        changed[key] = _earlier(values[key], position, days(snapshot["name"])[0])
    with rados.WriteOpCtx() as write:
        ioctx.set_omap(write, tuple(changed), tuple(changed.values()))
        ioctx.operate_write_op(write, header)


def _earlier(value: bytes, position: int, days: int) -> bytes:
    [seconds] = struct.unpack_from("<I", value, position)
    changed = bytearray(value)
    struct.pack_into("<I", changed, position, seconds - days * _DAY_SECONDS)
    return bytes(changed)
