"""The Deployment of our values for openstack-helm, played by podman."""

import re
from pathlib import Path

import pytest
import yaml

from tests.support.container_site import IMAGE
from tools.sandbox import burst
from tools.sandbox.cloud import write_conf
from tools.sandbox.processes import LOOPBACK

VALUES = yaml.safe_load(Path("etc/openstack-helm/values.yaml").read_text())
# The chart's defaults.
CHART = {
    ".Values.images.tags.cinder_scheduler": IMAGE,
    ".Values.ceph_client.configmap": "ceph-etc",
    ".Values.secrets.rbd.volume": "cinder-volume-rbd-keyring",
}
OURS = [f"capacity-reporter-pod-0-{name}" for name in ("reporter", "monitor")]


def deployment(site):
    """With what Helm and the kubelet would fill in. podman 4.3 crashes on a Secret's volume."""
    text = VALUES["extraObjects"]["capacity_reporter"]
    text = re.sub(r"\{\{- with.*\{\{- else \}\}|\{\{- end \}\}", "", text, flags=re.S)
    text = re.sub(r"\{\{ (.*?) \}\}", lambda found: CHART.get(found[1], ""), text)
    for old, new in {
        "valueFrom: {fieldRef: {fieldPath: status.podIP}}": f"value: {LOOPBACK}",
        "$(POD_IP)": LOOPBACK,
        "secret: {secretName:": "configMap: {name:",
        "9842": str(site.ports["reporter"]),
        "9843": str(site.ports["monitor"]),
    }.items():
        assert old in text
        text = text.replace(old, new)
    result = yaml.safe_load(text)
    pod = result["spec"]["template"]["spec"]
    # The user of kolla's image has another number than that of the chart's.
    pod["hostNetwork"], pod["securityContext"]["runAsUser"] = True, 42407
    # podman would go on restarting the init container too.
    pod["restartPolicy"] = "Never"
    for container in pod["containers"]:
        del container["ports"]
    # The kubelet's are open to every user, and podman's are not.
    for volume in (each for each in pod["volumes"] if each.pop("emptyDir", None) is not None):
        (path := site.sandbox.directory("empty")).chmod(0o777)
        volume["hostPath"] = {"path": str(path)}
    return result


def cinder_etc(site):
    """As the chart has them: the backends in a file of their own, and bare ids as names."""
    cloud, path = site.cloud, site.sandbox.directory("cinder-etc")
    ours = VALUES["conf"]["cinder"]
    defaults = {
        "host": cloud.host,
        "transport_url": cloud.rabbitmq.url,
        "enabled_backends": ",".join(burst.QUOTAS),
        "volume_name_template": "%s",
        "use_stderr": True,
    }
    queues = "rabbit_quorum_queue", "rabbit_transient_quorum_queue", "rabbit_stream_fanout"
    sections = {
        "DEFAULT": defaults | ours["DEFAULT"],
        "database": {"connection": cloud.database_url},
        "oslo_concurrency": {"lock_path": "/tmp"},
        "oslo_messaging_rabbit": dict.fromkeys(queues, True) | {"rabbit_qos_prefetch_count": 50},
        "capacity_reporter": ours["capacity_reporter"] | {"observe_only": False},
    }
    backend = {
        "volume_driver": "cinder.volume.drivers.rbd.RBDDriver",
        "rbd_ceph_conf": "/etc/ceph/ceph.conf",
        "rbd_user": "cinder",
    }
    write_conf(path / "cinder.conf", sections)
    write_conf(path / "backends.conf", {p: backend | {"rbd_pool": p} for p in burst.QUOTAS})
    path.chmod(0o755)
    return path


@pytest.fixture(scope="module")
def play(site, secrets):
    site.begin(volume_name_template="%s")
    etc, path = cinder_etc(site), site.sandbox.directory("kube") / "objects.yaml"
    maps = {
        "cinder-etc": {each.name: each.read_text() for each in etc.iterdir()},
        "ceph-etc": {"ceph.conf": site.ceph_conf},
        "cinder-volume-rbd-keyring": {"key": site.keyring_of("cinder").split()[-1]},
        "capacity-reporter": secrets,
    }
    objects = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
        for name, data in maps.items()
    ]
    path.write_text(yaml.safe_dump_all([*objects, deployment(site)]))

    def play():
        site.podman("kube", "play", "--replace", path)
        site.wait_until_healthy()

    scheduler = "cinder-scheduler", "--config-file=/etc/cinder/cinder.conf"
    site.start_scheduler(f"--volume={etc}:/etc/cinder:ro", IMAGE, *scheduler)
    site.cloud.wait_for_backends()
    play()
    return play


def test_it_finds_the_chart_s_backends_and_a_burst_is_spread(site, play):
    site.assert_a_burst_is_spread()
    site.assert_none_runs_as_root(*OURS)


def test_the_captures_outlast_a_new_pod_and_a_stop_is_quick(site, play):
    captures = site.captures_in(OURS[1])
    play()
    assert captures
    assert set(captures) <= set(site.captures_in(OURS[1]))
    site.assert_the_monitor_knows_the_owners()
    site.assert_stops_cleanly(*OURS)
