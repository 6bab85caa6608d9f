"""The same burst of volumes under the stock scheduler and under ours. Run it as `tools/demo`."""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tools.sandbox import burst
from tools.sandbox.burst import DEMO_DIVISOR
from tools.sandbox.ceph import GIB, TIB, Ceph, Osd
from tools.sandbox.cloud import BIN, PLUGIN, Cloud
from tools.sandbox.processes import Sandbox, SandboxError, run, stop_detached

Outcome = tuple[dict[str, float], int]


def _burst(ceph: Ceph, cloud: Cloud, ours: bool) -> Outcome:
    print(f"Creating {burst.VOLUMES} volumes under {'our' if ours else 'the stock'} scheduler ...")
    cloud.reset()
    ceph.remove_pools()
    cloud.configure(burst.quota_pools(ceph, divisor=DEMO_DIVISOR), PLUGIN if ours else {})
    cloud.start_volume()
    cloud.start_scheduler()
    if ours:
        cloud.start_reporter()
    cloud.wait_for_backends("virtual_usage_ratio" if ours else "location_info")
    failed = burst.run(cloud.api, divisor=DEMO_DIVISOR)
    return burst.promised_over_quota(ceph, DEMO_DIVISOR), len(failed)


def _rebalance(ceph: Ceph, cloud: Cloud) -> Outcome:
    print("Rebalancing those volumes ...")
    command = ("rebalance", "--config-file", cloud.conf, "--apply", "--yes", "--parallel=4")
    plan = run(BIN / "capacity-reporter", *command, "--format=json", env=cloud.api.login)
    print(f"Moved {len(json.loads(plan)['moves'])} volumes.")
    failed = sum(volume["status"] != "available" for volume in cloud.api.volumes())
    return burst.promised_over_quota(ceph, DEMO_DIVISOR), failed


def _print_outcomes(*outcomes: Outcome) -> None:
    schedulers = ("Stock Cinder", "capacity-reporter", "Stock, rebalanced")
    table = Table("Provisioned / quota", *schedulers, box=None, pad_edge=False)
    for pool, quota in burst.QUOTAS.items():
        bars = (f"{ratios[pool]:.2f} {'█' * round(ratios[pool] * 7)}" for ratios, _ in outcomes)
        table.add_row(f"{pool} ({quota / DEMO_DIVISOR / GIB:.0f} GiB)", *bars)
    table.add_row("spread", *(f"{burst.spread(ratios):.2f}" for ratios, _ in outcomes))
    table.add_row("failed volumes", *(str(failed) for _, failed in outcomes))
    print()
    Console().print(table)


def _burst_demo(sandbox: Sandbox) -> str:
    """Return the commands to try on what it leaves."""
    print("Starting a private Ceph, RabbitMQ, MariaDB and Cinder on loopback ...")
    ceph = Ceph(sandbox, [Osd(16 * TIB // DEMO_DIVISOR, store="memstore")])
    cloud = Cloud(sandbox)
    stock, rebalanced = _burst(ceph, cloud, ours=False), _rebalance(ceph, cloud)
    _print_outcomes(stock, _burst(ceph, cloud, ours=True), rebalanced)
    login = " ".join(f"{name}={value}" for name, value in cloud.api.login.items())
    return f"""\
  export PATH={BIN}:$PATH CONF={cloud.conf}
  capacity-reporter scan --config-file $CONF
  capacity-reporter show --config-file $CONF
  capacity-reporter explain --config-file $CONF --size 10
  capacity-reporter check --config-file $CONF
  {login} capacity-reporter rebalance --config-file $CONF
  rbd -c {ceph.conf} create small/mine --size 50G
  curl -H 'X-Auth-Token: admin:admin' '{cloud.api.url}/scheduler-stats/get_pools?detail=true'"""


def _aged_demo(sandbox: Sandbox) -> str:
    """Return the commands to try on what it leaves."""
    # Only this demo's environment has libvirt.
    from tools.sandbox.aged.cloud import AgedCloud

    started = time.monotonic()
    cloud = AgedCloud(sandbox, tell=print)
    kinds = Counter(thing.kind for thing in cloud.record.things())
    print(
        f"Up in {time.monotonic() - started:.0f} s and {sandbox.memory_bytes() / 1e9:.1f} GB of "
        f"memory, with {', '.join(f'{count} {kind}s' for kind, count in kinds.most_common())}.\n"
        "Neutron is a stand-in, the servers run no system, and the dates were set back.\n",
        flush=True,
    )
    subprocess.run((BIN / "capacity-reporter", "scan", "--config-file", cloud.conf), check=False)
    login = " ".join(f"{name}={value}" for name, value in cloud.login.items())
    return f"""\
  export PATH={BIN}:$PATH CONF={cloud.conf}
  export CEPH_CONF={cloud.ceph.conf}
  export {login}
  capacity-reporter scan --config-file $CONF --by project
  capacity-reporter what-if --config-file $CONF
  capacity-reporter audit --config-file $CONF
  capacity-reporter rebalance --config-file $CONF --drain fast
  capacity-reporter report --config-file $CONF --output capacity.html
  ceph osd df tree"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--aged",
        action="store_true",
        help="instead, start an old and nearly full cloud, with Nova, Glance and backups",
    )
    parser.add_argument("--keep", action="store_true", help="leave the stack up")
    parser.add_argument("--stop", type=Path, metavar="DIRECTORY", help="end a stack that was kept")
    arguments = parser.parse_args()
    if arguments.stop:
        stop_detached(arguments.stop)
        return
    with Sandbox(detachable=arguments.keep) as sandbox:
        commands = (_aged_demo if arguments.aged else _burst_demo)(sandbox)
        if arguments.keep:
            sandbox.detach()
            print(f"\nThe stack is still up. Try:\n\n{commands}")
            print(f"\nEnd it with:\n\n  tools/demo --stop {sandbox.path}")
        elif arguments.aged:
            print("\nWith --keep, the cloud stays up for you to try the other commands on.")


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(f"tools/demo: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
