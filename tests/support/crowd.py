"""Users who work on their volumes through Cinder's API, and remember what each should hold."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tools.sandbox.processes import SandboxError, wait_until


class Refused(Exception):
    """Cinder turned the request down, as it does while a volume is locked."""


class Crowd:
    def __init__(self, site, chance, ids, most_writes_in_tight):
        self.site, self.api, self.chance = site, site.api, chance
        self.idle, self.lock = list(ids), threading.Lock()
        # Users must not fill the pool by themselves. A write can take one more object.
        self.writes_in_tight = most_writes_in_tight
        self.done, self.has_left = Counter(), threading.Event()

    def work(self, users, steps):
        seeds = [self.chance.random() for _ in range(users)]
        try:
            with ThreadPoolExecutor(users) as executor:
                list(executor.map(self._user, map(random.Random, seeds), [steps] * users))
        finally:
            self.has_left.set()

    def _user(self, chance, steps):
        actions = (self.create, self.clone, self.write, self.extend, self.snapshot, self.delete)
        for action in chance.choices(actions, (1, 3, 4, 1, 1, 1), k=steps):
            with self.lock:
                volume = self.idle.pop(chance.randrange(len(self.idle)))
            with contextlib.suppress(Refused):
                action(volume, chance)
                self.done[action.__name__] += 1
            if volume in self.site.checksums:
                self.idle.append(volume)

    def _call(self, *request):
        try:
            return self.api.call(*request)
        except SandboxError as error:
            if " gave 400" not in str(error):
                raise
            raise Refused from None

    def _act(self, volume, action, **arguments):
        self._call("POST", f"/volumes/{volume}/action", {action: arguments})

    def create(self, _volume, chance):
        new = self.api.create(1)["id"]
        self.site.checksums[new] = None
        try:
            while self.site.checksums[new] is None:
                with contextlib.suppress(Refused):
                    self.write(new, chance, must=True)
        finally:
            self.idle.append(new)

    def clone(self, volume, _chance):
        size = self.api.call("GET", f"/volumes/{volume}")["volume"]["size"]
        request = {"volume": {"size": size, "source_volid": volume}}
        clone = self._call("POST", "/volumes", request)["volume"]["id"]
        if self.api.settled(clone)["status"] == "available":
            self.site.checksums[clone] = self.site.checksums[volume]
            self.idle.append(clone)

    def write(self, volume, chance, must=False):
        """As Nova does it: reserve, attach, and only then open the image."""
        self._act(volume, "os-reserve")
        time.sleep(0.5)
        self._act(volume, "os-attach", host_name="guest", mountpoint="/dev/vdb")
        try:
            self.writes_in_tight -= (is_tight := self.site.where(volume) == "tight")
            if must or not is_tight or self.writes_in_tight >= 0:
                if self.site.checksums[volume] not in (None, self._held(volume)):
                    # The wrong checksum is kept, for the end to judge.
                    return
                with self.site.image(volume) as image:
                    image.write(chance.randbytes(4096), 0)
                self.site.checksums[volume] = self.site.checksum(volume)
        finally:
            self._act(volume, "os-detach")

    def _held(self, volume):
        return self.site.checksums[volume] and self.site.checksum(volume)

    def extend(self, volume, _chance):
        size = self.api.call("GET", f"/volumes/{volume}")["volume"]["size"]
        self._act(volume, "os-extend", new_size=size + 1)
        self.api.settled(volume)

    def snapshot(self, volume, _chance):
        id_ = self._call("POST", "/snapshots", {"snapshot": {"volume_id": volume}})["snapshot"][
            "id"
        ]

        def status():
            listed = self.api.call("GET", "/snapshots")["snapshots"]
            return next((each["status"] for each in listed if each["id"] == id_), "gone")

        wait_until(lambda: status() != "creating", "a snapshot")
        self.api.call("DELETE", f"/snapshots/{id_}")
        wait_until(lambda: status() == "gone", "a snapshot to go")

    def delete(self, volume, _chance):
        self._call("DELETE", f"/volumes/{volume}")
        del self.site.checksums[volume]
