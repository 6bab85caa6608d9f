"""The alert on recovery, and a purchase, judged by real OSDs."""

import json
import time

import pytest
import rbd

from tests.support.commands import cli
from tests.support.recovery import at_rest, groups, protect_the_manager_s_pool
from tools.sandbox import images
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.fill import SMALL_OBJECTS, settled_use
from tools.sandbox.monitor import Monitor, Prometheus
from tools.sandbox.processes import Sandbox, wait_until

MIB = 2**20
OSD_BYTES = 64 * MIB
# After each object. An OSD looks at its own use once a second, and these fill in less.
PAUSE = 0.05


class Cluster:
    """Hosts of two OSDs, and one image with three copies."""

    def __init__(self, sandbox, hosts):
        self.ceph = ceph = Ceph(sandbox, [], redundant=True)
        self.add(host for host in hosts for _ in range(2))
        ceph.set_balancer(active=False)
        ceph.add_rule("hosts", domain="host")
        protect_the_manager_s_pool(ceph)
        ceph.add_pool("p", copies=3, rule="hosts", pg_num=64)
        images.create(ceph, "p", "i", GIB, order=SMALL_OBJECTS + 1)
        self.written, self.lost = 0, set()
        # What takes the mean OSD one point further.
        self.point = len(ceph.osds) * OSD_BYTES // 300 // 2**15 * 2**15

    def add(self, hosts):
        first = len(self.ceph.osds)
        self.ceph.add_osds([Osd(OSD_BYTES, store="memstore", host=host) for host in hosts])
        for number in range(first, len(self.ceph.osds)):
            self.ceph.command("osd crush reweight", name=f"osd.{number}", weight=1.0)

    def set(self, name, value):
        self.ceph.command("config set", who="osd", name=name, value=str(value))

    def end_of_backfill(self):
        """The groups' states, once each is clean or has been refused."""

        def ended():
            states = {group["state"] for group in groups(self.ceph)}
            return all("clean" in state or "toofull" in state for state in states) and states

        time.sleep(10)
        return wait_until(ended, "backfill to end", 300)

    def write(self, length):
        """A negative length is discarded."""
        with self.ceph.client.open_ioctx("p") as ioctx, rbd.Image(ioctx, "i") as image:
            for offset in range(0, length, MIB):
                image.write(b"\xa5" * min(MIB, length - offset), self.written + offset)
            if length < 0:
                image.discard(self.written + length, -length)
        self.written += length

    def fullest(self):
        used = settled_use(self.ceph)
        return max(size for osd, size in used.items() if osd not in self.lost) / OSD_BYTES

    def ask(self, *words):
        done = cli(*words, "--ceph-conf", self.ceph.conf, "-f", "json")
        assert done.returncode == 0, done.stderr
        [disks] = json.loads(done.stdout)["disks"]
        return disks

    def osds_of(self, loss):
        tree = {node["name"]: node for node in self.ceph.command("osd tree")["nodes"]}
        node = tree[loss.removeprefix("host ")]
        return node.get("children", [node["id"]])

    def lose(self, loss):
        self.lost = set(self.osds_of(loss))
        for osd in self.lost:
            self.ceph.osds[osd].kill()
        for action in ("down", "out"):
            self.ceph.command(f"osd {action}", ids=list(map(str, self.lost)))


def test_the_alert_on_recovery_fires_within_3_points_of_where_backfill_really_stalls():
    with Sandbox() as sandbox:
        ceph = (cluster := Cluster(sandbox, "abc")).ceph
        # With the whole history of a group in its log, Ceph would recover it, and not backfill.
        for name in ("min_pg_log_entries", "max_pg_log_entries", "pg_log_trim_min"):
            cluster.set(f"osd_{name}", 2)
        cluster.set("osd_heartbeat_interval", 1)
        cluster.write(43 * cluster.point)
        ceph.wait_until_clean()
        monitor = Monitor(sandbox, "--ceph-conf", ceph.conf, "--interval", 1)
        prometheus = Prometheus(sandbox, {"monitor": monitor.port})
        wait_until(
            lambda: prometheus.query("capacity_reporter_disks_recoverable_bytes"), "a scrape"
        )
        while not prometheus.alert("DisksUnrecoverable"):
            cluster.write(cluster.point)
            fired_at = cluster.fullest()
            monitor.wait_for_surveys()
            time.sleep(2)
        monitor.daemon.kill()
        loss = cluster.ask("report")["worst_loss"]
        # The alert is seen up to a point late.
        cluster.write(-2 * cluster.point)
        recovers_at, ids = cluster.fullest(), list(map(str, cluster.osds_of(loss)))
        for action, pause in (("out", PAUSE), ("in", 0)):
            cluster.set("osd_recovery_sleep", pause)
            ceph.command(f"osd {action}", ids=ids)
            assert cluster.end_of_backfill() == {"active+clean"} or action == "in"
        ceph.wait_until_clean()
        cluster.write(4 * cluster.point)
        stalls_at = cluster.fullest()
        cluster.set("osd_recovery_sleep", PAUSE)
        cluster.lose(loss)
        states = cluster.end_of_backfill()
    print(f"\nFired at {fired_at:.1%}, recovers at {recovers_at:.1%}, {states} at {stalls_at:.1%}")
    assert any("toofull" in state for state in states)
    assert fired_at - 0.03 <= recovers_at < fired_at < stalls_at <= fired_at + 0.03


@pytest.mark.parametrize(
    ("hosts", "growth", "has_new_hosts"), [("abcd", 30, False), ("abc", 22, True)]
)
def test_with_the_disks_that_it_says_to_add_the_fullest_osd_is_as_it_said(
    hosts, growth, has_new_hosts
):
    with Sandbox() as sandbox:
        ceph = (cluster := Cluster(sandbox, hosts)).ceph
        cluster.write(35 * cluster.point)
        ceph.wait_until_clean()
        cluster.fullest()
        told = cluster.ask("forecast", "--months=1", f"--growth={growth * cluster.point}B")
        [order], bought = told["purchase"]["disks"], told["purchase"]
        assert (order["size_bytes"], bool(bought["new_host_count"])) == (OSD_BYTES, has_new_hosts)
        new = [f"new{n}" for n in range(bought["new_host_count"]) for _ in range(2)]
        cluster.add(
            new or [hosts[int(name.removeprefix("osd.")) // 2] for name in bought["add_like"]]
        )
        assert len(ceph.osds) == 2 * len(hosts) + order["count"]
        ceph.wait_until_clean()
        cluster.write(told["written_by_then_bytes"]["p"])
        grown = cluster.fullest()
        cluster.lose(bought["worst_loss"])
        at_rest(ceph, cluster.lost)
        after = cluster.fullest()
    print(f"\n{bought}: {grown:.1%}, and {after:.1%} after the loss")
    assert after == pytest.approx(bought["fullest_osd_use_after_loss"], abs=0.03)
    assert grown == pytest.approx(bought["fullest_osd_use"], abs=0.03)
