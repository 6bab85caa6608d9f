"""A described cloud that answers and changes, for the checks around a move.

It stands where the `Surveyor` does, and so also for Cinder, Nova and a session with each cluster.
"""

import contextlib
import uuid
from collections import Counter
from dataclasses import replace
from datetime import datetime, timezone

from capacity_reporter.model.census import Place
from capacity_reporter.moving.guard import Guard
from capacity_reporter.moving.mover import Mover
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.watch.driver import OpenedImage


class _Session:
    def __init__(self, live, fsid):
        self._live, self.fsid = live, fsid
        self.topology = live.cloud.parts.get("topologies", {}).get(fsid)

    def read_mapping(self):
        return self._live.cloud.parts["mappings"][self.fsid]

    def _images(self, pool):
        layout = self.read_layout()
        pool_id = layout.pools_by_name[pool].id if isinstance(pool, str) else pool
        images = self._live.cloud.images().items()
        return {i: found for i, found in images if (i.fsid, i.pool_id) == (self.fsid, pool_id)}

    def read_layout(self, fresh=False):
        return next(each for each in self._live.cloud.layouts if each.fsid == self.fsid)

    def image_ids(self, pool_id, names):
        images = self._images(pool_id)
        return {i.name: i.id for i in images if i.name in names and i.place is Place.LISTED}

    def describe(self, pool_id, _namespace, ids):
        return list(map({i.id: found for i, found in self._images(pool_id).items()}.get, ids))

    def open_pool(self, pool_id):
        return contextlib.nullcontext(_Reader({image.id: image for image in self._images(pool_id)}))

    def open_image(self, pool, name):
        for image, found in self._images(pool).items():
            if (image.name, image.place) == (name, Place.LISTED):
                snapshots = tuple(each.name for each in found.snapshots)
                opened = OpenedImage(
                    found.size_bytes, snapshots, self.count_watchers(pool, name) > 0
                )
                return self._live.last_look(opened)
        return None

    def count_watchers(self, pool, name):
        return self._live.watchers[f"{pool}/{name}"]


class _Reader:
    def __init__(self, images):
        self._images = images

    def headers(self, _namespace, ids, _reads_in_flight):
        return [(self._images[id_].size_bytes, self._images[id_].data_pool_id) for id_ in ids]

    def entries_between(self, *_window):
        yield [(image.id, image.name, image.place) for image in self._images.values()]


class LiveCloud:
    """A move ends at the third look at its volume, well unless `ends` has its position."""

    looks_needed = 3

    def __init__(self, cloud):
        self.cloud, self.cinder, self.nova, self.watcher = cloud, self, self, self
        self.now, self.keeps_nvram = datetime.now(timezone.utc), False
        self.watchers = Counter(
            self.spec(volume) for volume in cloud.volumes.values() if volume.is_attached
        )
        self.ends, self.requests, self.flights, self.most_at_once = {}, [], {}, 0
        self.swap_ids, self.is_tidying, self.counts = set(), False, 0

    def guard(self, plan):
        return Guard(plan, self, Studies(self.cloud.survey(), None))

    def mover(self, plan, parallel=2, timeout=None, on_progress=lambda *_: None):
        return Mover(self, self.guard(plan), parallel, timeout, lambda *_: None, on_progress)

    def spec(self, volume, at=None):
        image = self.cloud.image_of(volume, at)
        pools = _Session(self, image.fsid).read_layout().pools_by_id
        return f"{pools[image.pool_id].name}/{image.name}"

    def change(self, id_, **fields):
        self.cloud.volumes[id_] = replace(self.cloud.volumes[id_], **fields)

    def last_look(self, opened):
        return opened

    def sessions(self, fsid):
        return [_Session(self, fsid)]

    def count(self, _configuration, is_shown):
        self.counts += 1
        return replace(self.cloud.survey(), volumes=None, backends=None, descriptions=None)

    def _where(self, is_wanted):
        return [volume for volume in self.cloud.volumes.values() if is_wanted(volume)]

    def catalog(self):
        return self.cloud.catalog()

    def storage_protocol(self, host):
        return self.cloud.protocols.get(host.partition("@")[2], "ceph")

    def quotas(self, project_ids):
        return project_ids

    def type_rules(self, project_ids):
        rules = self.cloud.parts["type_rules"]
        return replace(rules, quotas_left={id_: rules.quotas_left[id_] for id_ in project_ids})

    def migrating_volumes(self, with_targets=True):
        return self._where(lambda v: v.is_migrating and (with_targets or not v.migration_target_of))

    def volumes_with_status(self, statuses):
        return self._where(lambda volume: volume.status in statuses)

    def volumes_changed_since(self, moment):
        return self._where(lambda volume: volume.updated_at and volume.updated_at >= moment)

    def clones_of(self, id_):
        return self._where(lambda volume: volume.source_volume_id == id_)

    def target_of(self, id_):
        return next(iter(self._where(lambda volume: volume.migration_target_of == id_)), None)

    def is_removing_source(self, _before):
        return self.is_tidying

    def snapshots(self, volume_id):
        snapshots = self.cloud.parts.get("volume_snapshots", ())
        return [each for each in snapshots if each.volume_id == volume_id]

    def server(self, id_):
        return next((each for each in self.cloud.parts["compute"].servers if each.id == id_), None)

    def hosts(self):
        return self.cloud.parts["compute"].hosts

    def swaps(self, _server_id):
        return frozenset(self.swap_ids)

    def migrate(self, id_, host):
        end = self.ends.get(len(self.requests))
        self.requests.append((id_, len(self.flights)))
        if isinstance(end, type):
            raise end("no")
        self.change(id_, migration_status="migrating", updated_at=self.now)
        self.flights[id_] = [host, end, 0]
        self.most_at_once = max(self.most_at_once, len(self.flights))

    def volume(self, id_):
        if flight := self.flights.get(id_):
            host, end, flight[2] = flight[0], flight[1], flight[2] + 1
            if isinstance(end, Exception) and flight[2] == 1:
                raise end
            if end != "hangs" and flight[2] >= self.looks_needed:
                del self.flights[id_]
                self.finish(id_, None if end == "fails" else host)
        return self.cloud.volumes.get(id_)

    def finish(self, id_, host, by_driver=None):
        """With no host, it fails. Any copy but the driver's gives the image another name."""
        volume = self.cloud.volumes[id_]
        if by_driver is None:
            by_driver = not volume.is_attached
        if host:
            name_id = volume.name_id if by_driver else str(uuid.uuid5(uuid.NAMESPACE_OID, id_))
            self.change(id_, backend=host, name_id=name_id)
        status = "success" if host else "error"
        self.change(id_, migration_status=status, updated_at=self.now)
