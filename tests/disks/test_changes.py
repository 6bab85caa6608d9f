"""`what-if`, and the ratio during backfill, against what Ceph then really does."""

import time

import pytest

from tests.support.commands import by_name, cli, scan
from tools.sandbox import fill, images
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.fill import balance, fullest
from tools.sandbox.processes import Sandbox

HOSTS = {"a": (1, 1), "b": (1, 1), "c": (2,), "d": (1, 2)}


def osds_of(host, sizes_gib):
    return [Osd(size * GIB, store="memstore", host=host) for size in sizes_gib]


@pytest.fixture(scope="module")
def ceph():
    with Sandbox() as sandbox:
        osds = [osd for host in HOSTS for osd in osds_of(host, HOSTS[host])]
        ceph = Ceph(sandbox, osds, redundant=True)
        ceph.add_pool("p", copies=2, rule=ceph.add_rule("hosts", domain="host"), pg_num=128)
        images.create(ceph, "p", "image", fill.IMAGE_BYTES, order=fill.SMALL_OBJECTS)
        images.write(ceph, "p", "image", fill.IMAGE_BYTES)
        balance(ceph)
        yield ceph


def assert_foretold(ceph, flags, change):
    done = cli("what-if", "--ceph-conf", ceph.conf, "-f", "json", *flags)
    told = by_name(done, "pools")["p"]
    assert (told["before"]["placement"], told["after"]["placement"]) == ("measured", "expected")
    change()
    unbalanced = fullest(ceph)
    balance(ceph)
    said, real = told["after"]["storage_ratio"], fullest(ceph)
    if_balanced = told["after"]["fullest_osd_use_if_balanced"] / 0.95
    print(f"{flags}: the fill after the balancer {if_balanced / real - 1:+.1%}")
    assert if_balanced == pytest.approx(real, rel=0.10)
    print(f"{flags}: {said / real - 1:+.1%}; without the balancer {said / unbalanced - 1:+.1%}")
    assert said == pytest.approx(real, rel=0.10)
    assert told["before"]["storage_ratio"] != pytest.approx(real, rel=0.10)


def test_losing_a_host_and_no_swing_during_the_backfill(ceph):
    def mark_out():
        ceph.command("osd set", key="nobackfill")
        ceph.command("osd set", key="norecover")
        ceph.command("osd out", ids=["5", "6"])
        time.sleep(8)
        assert "recovery_wait" in (states := str(ceph.command("pg stat"))) or "backfill" in states
        ratios = [scan(ceph)["p"]["storage_ratio"]]
        for flag in ("nobackfill", "norecover"):
            ceph.command("osd unset", key=flag)
        ratios += [scan(ceph)["p"]["storage_ratio"] for _ in range(5)]
        ceph.wait_until_clean()
        assert ratios == pytest.approx([scan(ceph)["p"]["storage_ratio"]] * 6, rel=0.02)

    assert_foretold(ceph, ["--without", "d"], mark_out)


def test_adding_a_host(ceph):
    assert_foretold(ceph, ["--add-host", "a"], lambda: ceph.add_osds(osds_of("e", HOSTS["a"])))
