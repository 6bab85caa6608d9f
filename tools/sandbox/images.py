"""Making RBD images, and counting them with librbd as the yardstick for the product."""

import random
import struct
import uuid
from typing import Any

import rados
import rbd

from tools.sandbox.ceph import GIB, Ceph

_TEMPLATE_SIZES = (1 * GIB, 10 * GIB, 20 * GIB, 50 * GIB, 100 * GIB)
_BATCH = 200
# An image's header, and its object maps by what follows its id in their names.
_Template = tuple[dict[str, bytes], dict[str, bytes]]


def create(ceph: Ceph, pool: str, name: str, size_bytes: int, **options: object) -> None:
    with ceph.client.open_ioctx(pool) as ioctx:
        rbd.RBD().create(ioctx, name, size_bytes, old_format=False, **options)


def write(ceph: Ceph, pool: str, name: str, length: int) -> None:
    chunk = b"\xa5" * 2**22
    with ceph.client.open_ioctx(pool) as ioctx, rbd.Image(ioctx, name) as image:
        for offset in range(0, length, len(chunk)):
            image.write(chunk, offset)


def header_object(ioctx: Any, name: str) -> str:
    with rbd.Image(ioctx, name, read_only=True) as image:
        return f"rbd_header.{image.id()}"


def listed_sizes(ceph: Ceph, pool: str) -> dict[str, int]:
    """Open every listed image of the default namespace, as Cinder's slow count does."""
    sizes = {}
    with ceph.client.open_ioctx(pool) as ioctx:
        for name in rbd.RBD().list(ioctx):
            with rbd.Image(ioctx, name, read_only=True) as image:
                sizes[name] = image.size()
    return sizes


def provisioned_bytes(ceph: Ceph, pool: str) -> int:
    """librbd's own fast total, which holds for plain pools only."""
    with ceph.client.open_ioctx(pool) as ioctx:
        return int(rbd.RBD().pool_stats_get(ioctx)["image_provisioned_bytes"])


def populate(
    ceph: Ceph,
    pool: str,
    count: int,
    headers_only: bool = False,
    namespaces: int = 0,
    snapshots: int = 0,
) -> int:
    """Add `count` images and return their total size.

    librbd creates about 200 images a second, so it makes one of each size, and the rest are copies
    of those images' objects under new ids. librbd opens, resizes and removes them like any other.
    With `headers_only` it can only count them, and they are made three times as fast. The copies
    go in equal parts into that many new `namespaces`. Each has that many `snapshots`, with
    writes between them in its object maps; only the first five have the data.
    """
    sizes = [_TEMPLATE_SIZES[number % len(_TEMPLATE_SIZES)] for number in range(count)]
    with ceph.client.open_ioctx(pool) as ioctx:
        templates = {
            size: _make_template(ioctx, size, snapshots) for size in sizes[: len(_TEMPLATE_SIZES)]
        }
        batch = count // namespaces if namespaces else _BATCH
        for start in range(len(templates), count, batch):
            if namespaces:
                ioctx.set_namespace("")
                rbd.RBD().namespace_create(ioctx, str(start))
                ioctx.set_namespace(str(start))
            copied = [templates[size] for size in sizes[start : start + batch]]
            _copy_images(ioctx, copied, headers_only)
    return sum(sizes)


def remove_copies(ceph: Ceph, pool: str) -> int:
    """Remove 16 of the images from `populate`, spread over all ids, and return their total size."""
    total = 0
    with ceph.client.open_ioctx(pool) as ioctx:
        for digit in "0123456789abcdef":
            [(key, name)] = _omap(ioctx, "rbd_directory", f"id_{digit}f", 1).items()
            header = f"rbd_header.{key.removeprefix('id_')}"
            total += struct.unpack("<Q", _omap(ioctx, header)["size"])[0]
            ioctx.remove_object(header)
            with rados.WriteOpCtx() as listing:
                ioctx.remove_omap_keys(listing, (key, f"name_{name[4:].decode()}"))
                ioctx.operate_write_op(listing, "rbd_directory")
    return total


def _omap(ioctx: Any, name: str, after: str = "", most: int = 100) -> dict[str, bytes]:
    with rados.ReadOpCtx() as read:
        values, _ = ioctx.get_omap_vals(read, after, "", most)
        ioctx.operate_read_op(read, name)
        return dict(values)


def _encoded(text: str) -> bytes:
    return struct.pack("<I", len(text)) + text.encode()


def _make_template(ioctx: Any, size: int, snapshots: int) -> _Template:
    name, chance, suffixes = f"volume-{uuid.uuid4()}", random.Random(size), [""]
    rbd.RBD().create(ioctx, name, size, old_format=False)
    with rbd.Image(ioctx, name) as image:
        image_id, objects = image.id(), chance.sample(range(0, size, 2**22), 30)
        for number in range(snapshots):
            for offset in chance.sample(objects, 10):
                image.write(b"x", offset)
            image.create_snap(f"snapshot-{number}")
        suffixes += (f".{snapshot['id']:016x}" for snapshot in image.list_snaps())
    maps = {end: ioctx.read(f"rbd_object_map.{image_id}{end}", 2**20) for end in suffixes}
    return _omap(ioctx, f"rbd_header.{image_id}"), maps


def _copy_images(ioctx: Any, templates: list[_Template], headers_only: bool) -> None:
    directory: dict[str, bytes] = {}
    operations, completions = [], []
    for header, object_maps in templates:
        image_id, name = uuid.uuid4().hex[-12:], f"volume-{uuid.uuid4()}"
        directory |= {f"id_{image_id}": _encoded(name), f"name_{name}": _encoded(image_id)}
        values = {**header, "object_prefix": _encoded(f"rbd_data.{image_id}")}
        operation = ioctx.create_write_op()
        operations.append(operation)
        ioctx.set_omap(operation, tuple(values), tuple(values.values()))
        completions.append(ioctx.operate_aio_write_op(operation, f"rbd_header.{image_id}"))
        if not headers_only:
            completions += [
                ioctx.aio_write_full(f"rbd_id.{name}", _encoded(image_id)),
                *(
                    ioctx.aio_write_full(f"rbd_object_map.{image_id}{end}", data)
                    for end, data in object_maps.items()
                ),
            ]
    for completion in completions:
        completion.wait_for_complete()
        if completion.get_return_value():
            raise OSError(-completion.get_return_value(), "could not copy an image")
    for operation in operations:
        operation.release()
    with rados.WriteOpCtx() as listing:
        ioctx.set_omap(listing, tuple(directory), tuple(directory.values()))
        ioctx.operate_write_op(listing, "rbd_directory")
