"""`what-if` on a cluster in stretch mode, where `min_size` is not all that a group needs."""

from tests.support.commands import by_name, cli
from tests.support.recovery import at_rest, groups
from tools.sandbox.ceph import GIB, Ceph, Osd
from tools.sandbox.processes import Sandbox, run, wait_until

RULE = """
rule stretched {
    id 60
    type replicated
    min_size 1
    max_size 10
    step take default
    step choose firstn 0 type datacenter
    step chooseleaf firstn 2 type host
    step emit
}
"""


def test_groups_that_lose_all_of_a_site_s_copies_are_not_said_to_go_on():
    with Sandbox() as sandbox:
        places = [(site, f"{site}{number}") for site in ("east", "west") for number in range(3)]
        osds = [Osd(GIB, store="memstore", datacenter=site, host=host) for site, host in places]
        ceph = Ceph(sandbox, osds, redundant=True, monitors=3)
        ceph.add_rule_text(RULE)
        ceph.add_pool("p", copies=3, pg_num=16)
        for line in (
            "mon set election_strategy connectivity",
            "mon set_location a datacenter=east",
            "mon set_location b datacenter=west",
            "mon set_location c datacenter=third",
        ):
            run("ceph", "-c", ceph.conf, *line.split())
        # Stretch mode takes only pools that have the default number of copies.
        for pool in ceph.command("osd pool ls"):
            ceph.command("osd pool set", pool=pool, var="size", val="3")
        for name in ceph.monitors:
            run(
                "ceph",
                "-c",
                ceph.conf,
                "tell",
                f"mon.{name}",
                "config",
                "set",
                "osd_pool_default_size",
                3,
            )
        run("ceph", "-c", ceph.conf, "mon", "enable_stretch_mode", "c", "stretched", "datacenter")
        at_rest(ceph)

        def inactive_without(*names):
            flags = [f"--without={name}" for name in names]
            done = cli("what-if", "--ceph-conf", ceph.conf, "-f", "json", *flags)
            return by_name(done, "pools")["p"]["after"]["inactive_pgs"]

        assert inactive_without("east0", "west0") == 0
        assert inactive_without("east0", "east1") is None
        for number in (0, 1):
            ceph.osds[number].kill()
        stopped = wait_until(
            lambda: [g for g in groups(ceph) if "peered" in g["state"].split("+")], "stopped groups"
        )
        assert {len(group["acting"]) for group in stopped} == {2}
