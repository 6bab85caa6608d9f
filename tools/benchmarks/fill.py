"""What we and Ceph's MAX AVAIL say an image will do to the fullest OSD, and what it does."""

from tools.sandbox import fill
from tools.sandbox.processes import Sandbox


def run(sandbox: Sandbox) -> None:
    ceph = fill.start(sandbox)
    for layout in fill.LAYOUTS:
        real, ours, by_max_avail = fill.measure(ceph, layout)
        print(
            f"{layout}: really {real:.4f}; our error {ours / real - 1:+.1%}, "
            f"MAX AVAIL's {by_max_avail / real - 1:+.1%}"
        )
