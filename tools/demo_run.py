"""The same burst of volumes under the stock scheduler and under ours. Run it as `tools/demo`."""

import argparse
import signal
import sys
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tools.sandbox import burst
from tools.sandbox.ceph import TIB, Ceph, Osd
from tools.sandbox.cloud import BIN, PLUGIN, Cloud
from tools.sandbox.processes import Sandbox, SandboxError, stop_detached

Outcome = tuple[dict[str, float], int]


def _burst(ceph: Ceph, cloud: Cloud, ours: bool) -> Outcome:
    print(f"Creating {burst.VOLUMES} volumes under {'our' if ours else 'the stock'} scheduler ...")
    cloud.reset()
    ceph.remove_pools()
    cloud.configure(burst.quota_pools(ceph), PLUGIN if ours else {})
    cloud.start_volume()
    cloud.start_scheduler()
    if ours:
        cloud.start_reporter()
    cloud.wait_for_backends("virtual_usage_ratio" if ours else "location_info")
    failed = burst.run(cloud.api)
    return burst.promised_over_quota(ceph), len(failed)


def _print_outcomes(*outcomes: Outcome) -> None:
    table = Table("Promised / quota", "Stock Cinder", "capacity-reporter", box=None, pad_edge=False)
    for pool, quota in burst.QUOTAS.items():
        bars = (f"{ratios[pool]:.2f} {'█' * round(ratios[pool] * 10)}" for ratios, _ in outcomes)
        table.add_row(f"{pool} ({quota // TIB} TiB)", *bars)
    table.add_row("spread", *(f"{burst.spread(ratios):.2f}" for ratios, _ in outcomes))
    table.add_row("failed volumes", *(str(failed) for _, failed in outcomes))
    print()
    Console().print(table)


def _print_things_to_try(sandbox: Sandbox, ceph: Ceph, cloud: Cloud) -> None:
    print(
        f"""
The stack is still up. Try:

  export PATH={BIN}:$PATH CONF={cloud.conf}
  capacity-reporter scan --config-file $CONF
  capacity-reporter show --config-file $CONF
  capacity-reporter explain --config-file $CONF --size 100
  capacity-reporter check --config-file $CONF
  rbd -c {ceph.conf} create small/mine --size 500G
  curl -H 'X-Auth-Token: admin:admin' '{cloud.api.url}/scheduler-stats/get_pools?detail=true'

End it with:

  tools/demo --stop {sandbox.path}"""
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the stack up")
    parser.add_argument("--stop", type=Path, metavar="DIRECTORY", help="end a stack that was kept")
    arguments = parser.parse_args()
    if arguments.stop:
        stop_detached(arguments.stop)
        return
    with Sandbox(detachable=arguments.keep) as sandbox:
        print("Starting a private Ceph, RabbitMQ, MariaDB and Cinder on loopback ...")
        ceph = Ceph(sandbox, [Osd(16 * TIB, store="memstore")])
        cloud = Cloud(sandbox)
        _print_outcomes(_burst(ceph, cloud, ours=False), _burst(ceph, cloud, ours=True))
        if arguments.keep:
            sandbox.detach()
            _print_things_to_try(sandbox, ceph, cloud)


if __name__ == "__main__":
    try:
        main()
    except SandboxError as error:
        sys.exit(f"tools/demo: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
