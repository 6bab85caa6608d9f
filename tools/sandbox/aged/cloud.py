"""The old cloud: an OpenStack on its cluster, after its history."""

import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from statistics import mean

from tools.sandbox.aged import cluster, history
from tools.sandbox.aged.dates import set_dates_back
from tools.sandbox.aged.record import Record
from tools.sandbox.aged.team import Team
from tools.sandbox.openstack.content import MIB
from tools.sandbox.openstack.stack import OpenStack
from tools.sandbox.processes import Sandbox, SandboxError

SEED = 1
# Of the SSDs as a whole, unless the fullest would then come too close to Ceph's nearfull of 0.85.
_FILL, _FULLEST = 0.80, 0.835
_TEAMS_AT_ONCE = 3
_DISK_BYTES = 26e9


def _check_room(sandbox: Sandbox) -> None:
    if (free := shutil.disk_usage(sandbox.path).free) < _DISK_BYTES:
        raise SandboxError(
            f"the old cloud needs {_DISK_BYTES / 1e9:.0f} GB of disk, and {sandbox.path.parent} "
            f"has {free / 1e9:.0f}; set TMPDIR to a directory with more"
        )


class AgedCloud(OpenStack):
    """`record` says what its history made, and `users` has each project's user by name.

    The seed decides what is written where. OpenStack's ids, and so Ceph's placement, differ on
    each run.
    """

    def __init__(
        self, sandbox: Sandbox, seed: int = SEED, tell: Callable[[str], object] = str
    ) -> None:
        """It takes some minutes, and `tell`s each stage as it begins."""
        _check_room(sandbox)
        tell("Starting a private Ceph of nine OSDs on loopback ...")
        ceph = cluster.start_ceph(sandbox)
        tell("Starting Keystone, Glance, Cinder, Placement, Nova and libvirt ...")
        backends = {
            name: {"rbd_pool": pool, "volume_backend_name": name}
            for name, pool in cluster.BACKENDS.items()
        }
        super().__init__(sandbox, ceph, backends)
        for name in backends:
            self.admin.cinder.add_type(name, name)
        self.record = Record()
        self.users = {"admin": self.admin} | {n: self.add_project(n) for n in history.STORIES}
        teams = {n: Team(self, n, user, self.record, seed) for n, user in self.users.items()}
        cluster.wait_until_balanced(self.ceph)
        tell(f"Going through three years of {len(history.STORIES)} projects' work ...")
        self._live_through_history(teams)
        tell(f"Writing until the SSDs are {_FILL:.0%} full ...")
        self._fill_ssds(teams)
        set_dates_back(self, self.record)

    def _live_through_history(self, teams: dict[str, Team]) -> None:
        with self.cinder.only("fast"):
            origins = history.begin(teams)
        threads = ThreadPoolExecutor(_TEAMS_AT_ONCE)
        try:
            list(threads.map(lambda n: history.STORIES[n](teams[n], origins), history.STORIES))
        finally:
            # After Ctrl-C or a failure, the other stories end when the servers do.
            threads.shutdown(wait=False, cancel_futures=True)
        history.end(teams, origins)

    def _fill_ssds(self, teams: dict[str, Team]) -> None:
        """In rounds, since chance decides how much of each write an OSD gets."""
        growing = [self.record.named(name) for name in history.GROWING]
        for _ in range(10):
            use = cluster.settled_use(self.ceph, "ssd")
            gap = min(_FILL - mean(use), _FULLEST - max(use))
            if gap < 0.01:
                return
            mib = 0.85 * gap * len(use) * cluster.SSD_BYTES / cluster.COPIES / MIB
            for volume in growing:
                teams[volume.project].days_ago = 0
                teams[volume.project].write(volume, int(mib / len(growing)))
        raise SandboxError(f"the SSDs do not fill: they are at {mean(use):.0%}")
