"""`PoolReader` and `Session` on images in memory, for the real inventory and watcher to read."""

import contextlib
import threading
from collections import Counter
from dataclasses import dataclass, replace

from capacity_reporter.exception import AccessDenied
from capacity_reporter.model.census import Place
from capacity_reporter.model.description import LibrbdReading
from capacity_reporter.watch.driver import Unreadable

NO_HEADER = Unreadable("has no header", is_gone=True)
_PAGE = 1024


@dataclass
class Stored:
    name: str
    # A size, or an `Unreadable`.
    header: object
    place: Place = Place.LISTED
    data_pool_id: int | None = None


class MemoryPool:
    def __init__(self):
        # By namespace, then by id.
        self.images = {"": {}}
        self.denied = set()
        self.hints = []
        self.asked = Counter()
        self._versions = Counter()

    def put(self, image_id, header, name=None, namespace="", **fields):
        """As in Ceph, the directory's version moves unless only the header changes."""
        images, new = (
            self.images.setdefault(namespace, {}),
            Stored(name or image_id, header, **fields),
        )
        old = images.get(image_id)
        if not old or (old.name, old.place) != (new.name, new.place):
            # Even an image that is first seen in the trash was made in the directory.
            for place in (old.place if old else Place.LISTED, new.place):
                self._touch(namespace, place)
        images[image_id] = new

    def remove(self, image_id, namespace=""):
        self._touch(namespace, self.images[namespace].pop(image_id).place)

    def _touch(self, namespace, place):
        self._versions[namespace, "directory" if place is Place.LISTED else "trash"] += 1

    def namespaces(self):
        self.asked["namespaces"] += 1
        return list(self.images)

    def version(self, namespace):
        return self._version_of(namespace, "directory"), self._version_of(namespace, "trash")

    def has_same_directory(self, namespace, version):
        return self._version_of(namespace, "directory") == version[0]

    def _version_of(self, namespace, listing):
        self.asked[listing] += 1
        if namespace in self.denied:
            raise AccessDenied("the key may not read it")
        return self._versions[namespace, listing]

    def entries(self, namespace):
        return self.entries_between(namespace, "", None, 0)

    def entries_between(self, namespace, after, until, expected):
        images = self.images.get(namespace, {})
        ids = sorted(id_ for id_ in images if after < id_ and (until is None or id_ <= until))
        self.asked.update(entries=len(ids), expected=expected)
        for start in range(0, len(ids), _PAGE):
            yield [(id_, images[id_].name, images[id_].place) for id_ in ids[start : start + _PAGE]]

    def new_id_hints(self):
        return self.hints

    def headers(self, namespace, image_ids, reads_in_flight):
        assert reads_in_flight > 0
        self.asked["headers"] += len(image_ids)
        for image_id in image_ids:
            image = self.images.get(namespace, {}).get(image_id) or Stored("", NO_HEADER)
            is_bad = isinstance(image.header, Unreadable)
            yield image.header if is_bad else (image.header, image.data_pool_id)


class MemoryCluster:
    """A `Session`. Its `connect` is for a `Watcher`."""

    topology = None

    def __init__(self, layout):
        self.layout, self.fsid = layout, layout.fsid
        self.pools = {pool.id: MemoryPool() for pool in layout.pools}
        self.hung, self.answers = set(), threading.Event()

    def connect(self, login, timeout):
        return self

    def read_layout(self, fresh=False):
        return replace(self.layout)

    def data_pool(self, pool):
        return pool

    def ask_librbd(self, pool_id, namespace, image_id, is_full):
        return self.librbd(self.pools[pool_id].images[namespace][image_id].header)

    def librbd(self, size):
        return LibrbdReading(size)

    def ceph_release(self):
        return "ceph version 99.2.0"

    @contextlib.contextmanager
    def open_pool(self, pool_id):
        if pool_id in self.hung:
            self.answers.wait()
        yield self.pools[pool_id]
