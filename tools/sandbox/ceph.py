"""A Ceph cluster with cephx on: monitors, one manager, and OSDs that need no disk."""

import contextlib
import json
import string
import time
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rados
import rbd

from tools.sandbox.processes import (
    LOOPBACK,
    Daemon,
    Sandbox,
    SandboxError,
    free_port,
    run,
    wait_until,
)

GIB = 2**30
TIB = 2**40

_OSD_CLASSES = next(Path("/usr/lib").glob("*/rados-classes"), "/usr/lib/rados-classes")
_PLACES = ("root", "datacenter", "host")
# A pool with one copy never serves again once a frozen OSD has let its read lease run out.
_LONG_READ_LEASE_RATIO = 1000
# With more copies, a placement group that has just moved may serve nothing until its lease is
# renewed, so the lease must stay as short as Ceph has it.
_USUAL_READ_LEASE_RATIO = 0.8
_TIMEOUTS = {"rados_mon_op_timeout": "60", "rados_osd_op_timeout": "60"}
_CONF = """\
[global]
fsid = {fsid}
mon_host = {monitors}
public_addr = {loopback}
cluster_addr = {loopback}
ms_bind_msgr1 = false
run_dir = {path}
crash_dir = {path}
admin_socket = {path}/$name.asok
keyring = {path}/$name.keyring
log_file =
mon_cluster_log_to_file = false
auth_allow_insecure_global_id_reclaim = false
mon_data = {path}/$name
mgr_data = {path}/$name
osd_data = {path}/$name
mon_data_avail_crit = 0
mon_allow_pool_delete = true
mon_allow_pool_size_one = true
mon_debug_no_require_bluestore_for_ec_overwrites = true
mon_max_pg_per_osd = 2000
osd_pool_default_size = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
osd_crush_update_on_start = false
osd_class_update_on_start = false
mgr_initial_modules =
# Debian 13's build has a relative path as its default.
osd_class_dir = {classes}
# Checking an empty store takes a second for each TiB.
bluestore_fsck_on_mkfs = false
osd_pool_default_read_lease_ratio = {read_lease_ratio}
# Tests wait on maps and statistics, so let them travel faster than a large cluster would.
paxos_propose_interval = 0.05
mgr_stats_period = 1
mgr_tick_period = 1
osd_mon_report_interval = 1
osd_heartbeat_interval = 1
osd_max_backfills = 16
osd_recovery_sleep_hdd = 0
osd_delete_sleep_hdd = 0
osd_delete_sleep_ssd = 0
osd_op_queue = wpq
mon_tick_interval = 1
[client]
admin_socket =
"""


@dataclass(frozen=True)
class Osd:
    size_bytes: int = TIB
    device_class: str = "hdd"
    root: str = "default"
    # Memstore claims any size at no cost; BlueStore, on a sparse file, accounts as production does.
    store: str = "bluestore"
    host: str | None = None
    datacenter: str | None = None
    db_bytes: int = 0


class Ceph:
    def __init__(
        self,
        sandbox: Sandbox,
        osds: Sequence[Osd] = (Osd(),),
        *,
        redundant: bool = False,
        monitors: int = 1,
    ) -> None:
        """A `redundant` cluster is for pools with several copies; its OSDs must not be frozen."""
        self._sandbox = sandbox
        self.path = sandbox.directory("ceph")
        self.conf = self.path / "ceph.conf"
        self.fsid = str(uuid.uuid4())
        ports = {name: free_port() for name in string.ascii_lowercase[:monitors]}
        addresses = {name: f"[v2:{LOOPBACK}:{port}]" for name, port in ports.items()}
        self.mon_host = ",".join(addresses.values())
        self.conf.write_text(
            _CONF.format(
                fsid=self.fsid,
                monitors=self.mon_host,
                loopback=LOOPBACK,
                path=self.path,
                classes=_OSD_CLASSES,
                read_lease_ratio=_USUAL_READ_LEASE_RATIO if redundant else _LONG_READ_LEASE_RATIO,
            )
        )
        self.monitors = self._start_monitors(addresses)
        self.monitor, self.monitor_port = self.monitors["a"], ports["a"]
        self.client = rados.Rados(conffile=str(self.conf), conf=_TIMEOUTS)
        self.client.connect()
        sandbox.before_exit.callback(self.client.shutdown)
        self._add_key("mgr.x", mon="allow profile mgr", osd="allow *", mds="allow *")
        (self.path / "mgr.x").mkdir()
        self.manager = self._spawn("mgr", "x")
        self.osds: list[Daemon] = []
        self.add_osds(osds)

    def add_osds(self, osds: Sequence[Osd]) -> None:
        self.osds += [
            self._start_osd(number, osd) for number, osd in enumerate(osds, len(self.osds))
        ]
        for daemon in self.osds:
            daemon.wait_until(lambda: self.command("osd stat")["num_up_osds"] == len(self.osds))
        self.manager.wait_until(self._knows_every_size)

    def _spawn(self, kind: str, name: object, *options: str) -> Daemon:
        command = (f"ceph-{kind}", "-c", self.conf, "-i", name, "-f", *options)
        return self._sandbox.spawn(f"{kind}.{name}", *command)

    def _start_monitors(self, addresses: Mapping[str, str]) -> dict[str, Daemon]:
        admin, both = self.path / "client.admin.keyring", self.path / "bootstrap.keyring"
        everything = [word for kind in ("mon", "osd", "mgr") for word in ("--cap", kind, "allow *")]
        run("ceph-authtool", "-C", admin, "-g", "-n", "client.admin", *everything)
        run("ceph-authtool", "-C", both, "-g", "-n", "mon.", "--import-keyring", admin)
        monmap = self.path / "monmap"
        members = (word for member in addresses.items() for word in ("--addv", *member))
        run("monmaptool", "--create", "--fsid", self.fsid, *members, monmap)
        daemons, keyring = {}, f"--keyring={both}"
        for name in addresses:
            run("ceph-mon", "-c", self.conf, "-i", name, "--mkfs", "--monmap", monmap, keyring)
            daemons[name] = self._spawn("mon", name, keyring)
            daemons[name].wait_until((self.path / f"mon.{name}.asok").exists)
        return daemons

    def _start_osd(self, number: int, osd: Osd) -> Daemon:
        name, osd_uuid = f"osd.{number}", str(uuid.uuid4())
        self.command("osd new", uuid=osd_uuid)
        self._add_key(name, mon="allow profile osd", mgr="allow profile osd", osd="allow *")
        where = [f"{kind}={getattr(osd, kind)}" for kind in _PLACES if getattr(osd, kind)]
        self.command("osd crush add", id=number, weight=osd.size_bytes / TIB, args=where)
        self.command("osd crush set-device-class", ids=[name], **{"class": osd.device_class})
        (self.path / name).mkdir()
        options = (
            f"--osd-objectstore={osd.store}",
            f"--memstore-device-bytes={osd.size_bytes}",
            f"--bluestore-block-size={osd.size_bytes}",
            f"--bluestore-block-db-size={osd.db_bytes}",
            f"--bluestore-block-db-create={bool(osd.db_bytes)}".lower(),
        )
        run("ceph-osd", "-c", self.conf, "-i", number, "--mkfs", "--osd-uuid", osd_uuid, *options)
        return self._spawn("osd", number, *options)

    def _knows_every_size(self) -> bool:
        with contextlib.suppress(SandboxError):
            if self.command("mgr stat")["available"]:
                nodes = self.command("osd df")["nodes"]
                sizes = [node["kb"] or not node["reweight"] for node in nodes]
                return len(sizes) == len(self.osds) and all(sizes)
        return False

    def command(self, prefix: str, **arguments: object) -> Any:
        request = json.dumps({"prefix": prefix, "format": "json", **arguments})
        code, output, message = self.client.mon_command(request, b"")
        if code:
            raise SandboxError(f"ceph {prefix} failed with {code}: {message}")
        return json.loads(output) if output.strip() else None

    def rbd(self, *arguments: object) -> str:
        return run("rbd", "-c", self.conf, *arguments, env={"RBD_FORCE_ALLOW_V1": "1"})

    def _add_key(self, entity: str, **caps: str) -> None:
        pairs = [word for pair in caps.items() for word in pair]
        key = self.command("auth get-or-create-key", entity=entity, caps=pairs)["key"]
        (self.path / f"{entity}.keyring").write_text(f"[{entity}]\nkey = {key}\n")

    def add_user(
        self, user: str, osd: str = "profile rbd", mon: str = "profile rbd", **caps: str
    ) -> str:
        self._add_key(f"client.{user}", mon=mon, osd=osd, **caps)
        return user

    def rotate_key(self, user: str) -> str:
        """Give the user a new key in Ceph, and return the keyring, which is not yet saved."""
        [entry] = self.command("auth get", entity=f"client.{user}")
        key = run("ceph-authtool", "--gen-print-key").strip()
        caps = "".join(f'caps {daemon} = "{cap}"\n' for daemon, cap in entry["caps"].items())
        keyring = f"[client.{user}]\nkey = {key}\n"
        (self.path / "rotated").write_text(keyring + caps)
        run("ceph", "-c", self.conf, "auth", "import", "-i", self.path / "rotated")
        return keyring

    def add_pool(
        self,
        name: str,
        *,
        copies: int = 1,
        quota_bytes: int = 0,
        rule: str | None = None,
        erasure_profile: str | None = None,
        application: str = "rbd",
        pg_num: int = 4,
        autoscale: bool = False,
    ) -> str:
        kind: dict[str, object] = {"pool_type": "replicated", "size": copies}
        if erasure_profile:
            kind = {"pool_type": "erasure", "erasure_code_profile": erasure_profile}
        if autoscale:
            kind["autoscale_mode"] = "on"
        if rule:
            kind["rule"] = rule
        self.command("osd pool create", pool=name, pg_num=pg_num, **kind)
        self.command("osd pool application enable", pool=name, app=application)
        if erasure_profile:
            self.command("osd pool set", pool=name, var="allow_ec_overwrites", val="true")
        if quota_bytes:
            self.set_quota(name, quota_bytes)
        self.client.wait_for_latest_osdmap()
        if application == "rbd" and not erasure_profile:
            with self.client.open_ioctx(name) as ioctx:
                rbd.RBD().pool_init(ioctx, False)
        return name

    def set_quota(self, pool: str, quota_bytes: int) -> None:
        self.command("osd pool set-quota", pool=pool, field="max_bytes", val=str(quota_bytes))

    def quota_used_bytes(self, pool: str) -> int:
        """Ceph refuses the question until a new pool's first statistics have arrived."""

        def quota() -> Any:
            with contextlib.suppress(SandboxError):
                return self.command("osd pool get-quota", pool=pool)

        return int(wait_until(quota, f"the statistics of {pool}").get("current_num_bytes", 0))

    def remove_pool(self, name: str) -> None:
        self.command("osd pool rm", pool=name, pool2=name, yes_i_really_really_mean_it=True)

    def remove_pools(self) -> None:
        for pool in self.command("osd dump")["pools"]:
            if not {"mgr", "mgr_devicehealth"} & pool["application_metadata"].keys():
                self.remove_pool(pool["pool_name"])

    def add_rule(
        self, name: str, root: str = "default", device_class: str | None = None, domain: str = "osd"
    ) -> str:
        chosen = {"class": device_class} if device_class else {}
        self.command(
            "osd crush rule create-replicated", name=name, root=root, type=domain, **chosen
        )
        return name

    def add_rule_text(self, rule: str) -> None:
        """A rule that no command can make, in the language of `crushtool`."""
        binary, text = self.path / "crush.bin", self.path / "crush.txt"
        run("ceph", "-c", self.conf, "osd", "getcrushmap", "-o", binary)
        text.write_text(run("crushtool", "-d", binary) + rule)
        run("crushtool", "-c", text, "-o", binary)
        run("ceph", "-c", self.conf, "osd", "setcrushmap", "-i", binary)

    def set_balancer(self, active: bool) -> None:
        """The upmap balancer, set to work at once and to even out every placement group."""
        self.command("osd set-require-min-compat-client", version="luminous")
        self.command("config set", who="mgr", name="target_max_misplaced_ratio", value="1")
        options = {"sleep_interval": 1, "upmap_max_deviation": 1, "upmap_max_optimizations": 100}
        for name, value in options.items():
            self.command("config set", who="mgr", name=f"mgr/balancer/{name}", value=str(value))
        run("ceph", "-c", self.conf, "balancer", "on" if active else "off")

    def wait_until_clean(self, timeout: float = 180) -> None:
        """Until every placement group is where the newest map wants it."""

        def is_clean() -> bool:
            osd_map = self.command("osd dump")
            groups = self.command("pg dump", dumpcontents=["pgs_brief"]).get("pg_stats", [])
            out = {osd["osd"] for osd in osd_map["osds"] if not osd["weight"]}
            return (
                not osd_map["pg_temp"]
                and len(groups) == sum(pool["pg_num"] for pool in osd_map["pools"])
                and all(
                    g["state"].startswith("active+clean") and out.isdisjoint(g["up"])
                    for g in groups
                )
            )

        # Statistics lag by a second or two, so one clean look may be of the map before.
        for _ in range(3):
            time.sleep(1)
            wait_until(is_clean, "clean placement groups", timeout)

    def wait_for_stored(self, pool: str, at_least_bytes: int) -> None:
        def stored() -> bool:
            rows = self.command("df")["pools"]
            return any(r["name"] == pool and r["stats"]["stored"] >= at_least_bytes for r in rows)

        wait_until(stored, f"the statistics of {pool}")

    def osd_counters(self, number: int = 0) -> Any:
        request = json.dumps({"prefix": "perf dump", "logger": "osd"})
        return json.loads(self.client.osd_command(number, request, b"")[1])["osd"]

    def osd_traffic(self, number: int = 0) -> Counter[str]:
        """On the wire. The `op` counter leaves out the reads of objects that do not exist."""
        dump = self.client.osd_command(number, json.dumps({"prefix": "perf dump"}), b"")[1]
        workers = [
            v for name, v in json.loads(dump).items() if name.startswith("AsyncMessenger::Worker")
        ]
        return Counter(
            requests=sum(worker.get("msgr_recv_messages", 0) for worker in workers),
            bytes_sent=sum(worker.get("msgr_send_bytes", 0) for worker in workers),
        )

    @contextlib.contextmanager
    def osds_frozen(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for osd in self.osds:
                stack.enter_context(osd.frozen())
            yield
