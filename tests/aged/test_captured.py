"""A capture of the old cloud gives, with no server in reach, what the cloud itself gave."""

import contextlib
import gzip
import json
import re
import subprocess
import time

from tests.support.volume_site import environment
from tools.sandbox.cloud import BIN

COMMANDS = (
    "scan",
    "scan --size 1G --ratio 5 --pool volumes",
    "scan --images",
    "scan --images --written --limit 7 --pool vms",
    "scan --by namespace --written",
    "scan --by project --written",
    "scan --by kind --written",
    "scan --by volume-type",
    "scan --project payments",
    "what-if",
    "what-if --without ceph1 --grow volumes=1G",
    "audit",
    "rebalance",
    "rebalance --drain fast --attached",
    "rebalance --drain fast --live --retype fast=standard --left",
)
# These differ between any two readings.
CLOCKS = ("scan_seconds", "age_seconds", "counted_at")
# A printed command says how the cloud was reached, which a capture cannot.
WAY_IN = re.compile(r" --(config-file=\S+\.conf|os-cloud=admin)")


def run(words, *flags, login=()):
    command = [BIN / "capacity-reporter", *words.split(), *flags]
    if "--from" in flags:
        command = ["unshare", "--net", *command]
    done = subprocess.run(command, env=environment(dict(login)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return WAY_IN.sub("", done.stdout)


def answers(directory, *flags, login=()):
    def comparable(pairs):
        fields = {key: value for key, value in pairs if key not in CLOCKS}
        if login and "commands" in fields:
            # With no ceph.conf to name, rbd might reach another cluster, so a capture has none.
            fields["commands"] = [c for c in fields["commands"] if not c.startswith("rbd ")]
        return fields

    found = {
        words: json.loads(run(words, "-f=json", *flags, login=login), object_pairs_hook=comparable)
        for words in COMMANDS
    }
    run("report", "--output", directory / "page.html", *flags, login=login)
    page = WAY_IN.sub("", (directory / "page.html").read_text())
    return found | {
        "report": re.sub(r"\d{4}-\d\d-\d\d( at | |T)\d\d:\d\d\S*|\d+ (s|min)<", "", page)
    }


@contextlib.contextmanager
def standing_still(ceph):
    """Even idle OSDs write their own records, so the manager's statistics are held as they are."""
    was_balancing = ceph.command("balancer status")["active"]
    ceph.set_balancer(active=False)
    ceph.wait_until_clean()
    period = ("ceph", "-c", ceph.conf, "tell", "mgr", "config", "set", "mgr_stats_period")
    subprocess.check_call([*period, "0"])
    time.sleep(3)
    try:
        yield
    finally:
        subprocess.check_call([*period, "1"])
        ceph.set_balancer(active=was_balancing)


def test_with_no_network_a_capture_gives_what_the_cloud_gave(aged, tmp_path):
    conf, login = ("--config-file", aged.conf), aged.login
    secrets = [aged.identity.password]
    secrets += (entry["key"] for entry in aged.ceph.command("auth ls")["auth_dump"])
    # An orphan, so that there is a second look.
    aged.ceph.rbd("create", "--size=1G", orphan := f"volumes/volume-{aged.ceph.fsid}")
    try:
        with standing_still(aged.ceph):
            run("capture", "--output", capture := tmp_path / "capture", *conf, login=login)
            live = answers(tmp_path, *conf, login=login)
    finally:
        aged.ceph.rbd("rm", orphan)

    assert answers(tmp_path, "--from", capture) == live
    assert orphan.partition("/")[2] in [each["name"] for each in live["audit"]["orphans"]]
    assert live["rebalance --drain fast --attached"]["skipped"]
    text = gzip.decompress(capture.read_bytes()).decode()
    assert [secret for secret in secrets if secret in text] == []
    assert "gAAAA" not in text, "a token of Keystone's"
