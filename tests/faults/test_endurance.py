"""What a service holds must level off, however long it runs and however often the broker goes."""

import statistics
import uuid
from collections import deque
from typing import NamedTuple

import rbd

from tests.support.commands import assert_equal_to_ceph, capability, comes_to
from tools.sandbox import images
from tools.sandbox.ceph import GIB
from tools.sandbox.processes import wait_until

MIB = 2**20
RECOVERED = "publishing to the schedulers: recovered"


class Held(NamedTuple):
    threads: int
    descriptors: int
    memory_bytes: int


def held_by(process):
    return Held(process.num_threads(), process.num_fds(), process.memory_info().rss)


def assert_levels_off(samples, spare_bytes):
    """The last third against the second; the first is for warming up.

    Medians, as a sample may catch a thread or a connection that is about to end.
    """
    third = len(samples) // 3
    first, second, last = (
        Held(*map(statistics.median_low, zip(*part, strict=True)))
        for part in (samples[:third], samples[third:-third], samples[-third:])
    )
    print(first, second, last, sep="\n")
    # The pool of threads and that of connections may each gain one, and keep it.
    assert last.threads <= second.threads + 1, samples
    assert last.descriptors <= second.descriptors + 1, samples
    assert last.memory_bytes <= second.memory_bytes + spare_bytes, samples


def test_fifty_losses_of_the_broker(cloud, ceph, backend):
    cloud.start_all(backend)
    reporter, broker = cloud.reporter, cloud.rabbitmq
    worker, samples = reporter.family()[-1], []
    for loss in range(1, 51):
        with broker.daemon.stopped():
            # So that there is something to publish at once.
            images.create(ceph, "p", f"meanwhile-{loss}", GIB)
            comes_to(loss, lambda: reporter.complaints().count("publishing to the schedulers"))
        comes_to(loss, lambda: reporter.output().count(RECOVERED), 90)
        # The listener comes back by itself. If the broker goes while its queue is being declared,
        # oslo logs a traceback, for which Python keeps a megabyte of source.
        wait_until(lambda: broker.consumers_of("capacity-reporter_ping"), "the listener")
        samples.append(held_by(worker))
    assert_levels_off(samples, spare_bytes=MIB)
    # Dead sockets that go in heaps would pass that. Each of three connections may be up or down.
    descriptors = sorted(sample.descriptors for sample in samples)
    assert descriptors[-5] <= descriptors[0] + 3, samples
    wait_until(lambda: broker.control("list_consumers").count("cinder-scheduler") >= 3, "Cinder")
    assert_equal_to_ceph(cloud, ceph, {"p": "p"}, timeout=90)


def test_a_day_s_churn_sped_up(cloud, ceph, backend):
    """5,000 volumes come, grow and go, beside 2,000 that stay. One in 25 is made through Cinder.

    The intervals are cut too, so that sweeps, reads of the maps and expiries come round often.
    """
    images.populate(ceph, "p", 2000)
    ceph.set_quota("p", 2**50)
    cloud.start_all(backend, map_interval=1, sweep_interval=5, pending_timeout=15)
    worker, scheduler = cloud.reporter.family()[-1], cloud.scheduler.family()[-1]
    names, volumes, samples = deque(), deque(), []
    with ceph.client.open_ioctx("p") as ioctx:
        for _ in range(200):
            volumes.append(cloud.api.start_create(1))
            for _ in range(24):
                names.append(f"volume-{uuid.uuid4()}")
                rbd.RBD().create(ioctx, names[-1], GIB)
                with rbd.Image(ioctx, names[len(names) // 2]) as image:
                    image.resize(image.size() + GIB)
                # Each lives for long enough to be seen at both sizes.
                if len(names) > 240:
                    rbd.RBD().remove(ioctx, names.popleft())
            if len(volumes) > 10:
                cloud.api.call("DELETE", f"/volumes/{cloud.api.settled(volumes.popleft())['id']}")
            assert capability(cloud, "capacity_report_age_seconds")["p"] < 30
            samples.append((held_by(worker), held_by(scheduler)))
    of_worker, of_scheduler = zip(*samples, strict=True)
    assert_levels_off(of_worker, spare_bytes=MIB)
    assert_levels_off(of_scheduler, spare_bytes=2 * MIB)
    comes_to({"available"}, lambda: {volume["status"] for volume in cloud.api.volumes()})
    assert_equal_to_ceph(cloud, ceph, {"p": "p"}, timeout=60)
