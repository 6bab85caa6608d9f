"""Run one benchmark: `tools/test -e benchmark -- NAME`."""

import argparse
import importlib

from tools.sandbox.processes import Sandbox

parser = argparse.ArgumentParser(prog="tools/test -e benchmark --", description=__doc__)
parser.add_argument(
    "name",
    choices=(
        "walk",
        "load",
        "fill",
        "rest",
        "churn",
        "scheduling",
        "placement",
        "driver",
        "written",
        "snapshots",
        "capture",
        "losses",
        "forecast",
        "rebalance",
        "monitor",
    ),
)
parser.add_argument("files", nargs="*", help="for forecast: real figures to judge it by")
with Sandbox() as sandbox:
    importlib.import_module(f"{__package__}.{parser.parse_args().name}").run(sandbox)
