"""The old cloud's full SSD backend is drained to the end, by the steps that the plan names."""

import json
import re
import shlex

from tests.support.live_site import LIVE, LiveSite
from tools.sandbox.openstack.content import checksum, expected_checksum

FLAGS = ("--drain=fast", "--retype=fast=standard", "--allow-full-copies")
UUID = r"\(([0-9a-f-]{36})\)"


def follow(site, row):
    admin, step = site.openstack.admin, row["next_step"]
    if step.startswith("Delete its snapshots"):
        for snapshot in re.findall(UUID, step):
            admin.delete_snapshot(snapshot)
    elif step.startswith("Start server"):
        admin.start(re.search(UUID, step)[1])
    elif step.startswith("Unlock server"):
        admin.lock(re.search(UUID, step)[1], locked=False)
    elif step.startswith("Remove the leftover"):
        for command in row["explanation"].partition("Run: ")[2].split(" && "):
            site.ceph.rbd(*shlex.split(command)[1:])
    elif step.startswith("Remove its RBD snapshots"):
        site.ceph.rbd("snap", "purge", site.spec(row["volume_id"]))
    else:
        assert step == "Move or delete its clones first.", row


def test_a_drain_leaves_only_volumes_with_a_step_and_after_the_steps_none(own_aged):
    site = LiveSite(own_aged, own_aged.admin)
    volumes = [each for each in own_aged.record.things("volume") if site.where(each.id) == "fast"]
    site.cloud.set_disabled("fast", True)
    site.rebalance(*FLAGS, *LIVE, "--parallel=3", status=1, timeout=900)

    def still_left():
        return json.loads(site.rebalance(*FLAGS, "--live", "--left", "-f=json").stdout)["left"]

    left = still_left()
    print(site.rebalance(*FLAGS, "--live", "--left").stdout, f"of {len(volumes)} volumes")
    assert {row["volume_id"] for row in left} == {
        v.id for v in volumes if site.where(v.id) == "fast"
    }
    assert 0 < len(left) < len(volumes)
    for _ in range(4):
        for row in {row["next_step"] + row["explanation"]: row for row in left}.values():
            follow(site, row)
        left = still_left()
    assert left == []
    site.rebalance(*FLAGS, *LIVE, timeout=900)
    for volume in volumes:
        assert site.where(volume.id) != "fast"
        assert checksum(site.ceph, *own_aged.image_of(volume.id)) == expected_checksum(
            volume.writes
        )
