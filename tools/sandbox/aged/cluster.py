"""The old cloud's Ceph: three hosts, three copies, small SSDs, larger HDDs, and no quota."""

import time

from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.openstack.shared import BACKUPS_POOL, IMAGES_POOL, SERVERS_POOL
from tools.sandbox.processes import Sandbox

HOSTS = ("ceph1", "ceph2", "ceph3")
COPIES = 3
SSD_BYTES, HDD_BYTES = 3 * GIB, 16 * GIB
# Each backend's pool. Its volume type has the backend's name.
BACKENDS = {"fast": "volumes", "standard": "volumes-hdd", "archive": "volumes-archive"}
# Each pool's device class and placement groups.
POOLS = {
    BACKENDS["fast"]: ("ssd", 64),
    SERVERS_POOL: ("ssd", 32),
    IMAGES_POOL: ("ssd", 16),
    BACKENDS["standard"]: ("hdd", 32),
    BACKENDS["archive"]: ("hdd", 16),
    BACKUPS_POOL: ("hdd", 16),
}
_SMALL_OSDS = {
    "bluestore_cache_autotune": "false",
    "bluestore_cache_size": 32 * 2**20,
    # RocksDB's log would otherwise grow to a third of an SSD.
    "bluestore_rocksdb_options_annex": "write_buffer_size=8388608,max_total_wal_size=16777216",
    "osd_snap_trim_sleep_hdd": 0,
}


def start_ceph(sandbox: Sandbox) -> Ceph:
    """Its balancer is still at work when this returns; see `wait_until_balanced`."""
    ceph = Ceph(sandbox, [], redundant=True)
    for name, value in _SMALL_OSDS.items():
        ceph.command("config set", who="osd", name=name, value=str(value))
    # It would warn of this machine's disk.
    ceph.command("config set", who="mon", name="mon_data_avail_warn", value="1")
    disks = ((SSD_BYTES, "ssd"), (SSD_BYTES, "ssd"), (HDD_BYTES, "hdd"))
    ceph.add_osds([Osd(size, kind, host=host) for host in HOSTS for size, kind in disks])
    for kind in ("ssd", "hdd"):
        ceph.add_rule(kind, device_class=kind, domain="host")
    for name, (kind, pg_num) in POOLS.items():
        ceph.add_pool(name, copies=COPIES, rule=kind, pg_num=pg_num)
    # The manager's own pool has the sandbox's single copy, on any disk.
    for name in set(ceph.client.list_pools()) - POOLS.keys():
        ceph.command("osd pool set", pool=name, var="crush_rule", val="hdd")
        ceph.command("osd pool set", pool=name, var="size", val=str(COPIES))
    ceph.set_balancer(active=True)
    return ceph


def wait_until_balanced(ceph: Ceph) -> None:
    """The balancer stays on, at its usual pace."""
    ceph.wait_until_clean()
    ceph.command("config rm", who="mgr", name="mgr/balancer/sleep_interval")


def settled_use(ceph: Ceph, device_class: str) -> list[float]:
    """How full each of those OSDs is, from 0 to 1, once their statistics have caught up."""

    def use() -> list[float]:
        nodes = ceph.command("osd df")["nodes"]
        return [n["kb_used"] / n["kb"] for n in nodes if n["device_class"] == device_class]

    while True:
        before = use()
        time.sleep(3)
        if abs(sum(after := use()) - sum(before)) < 0.001:
            return after
