"""The error of `forecast` on simulated histories, beside a line through the last 7 days."""

import statistics

from tools.generated_histories import KINDS, score, simulated
from tools.sandbox.processes import Sandbox

_SEEDS = range(2000, 2300)


def run(_sandbox: Sandbox) -> None:
    print("History | Our error | The 7-day line's | We are nearer | The range holds | Its width")
    for kind in KINDS:
        scores = [score(simulated(kind, seed)) for seed in _SEEDS]
        figures = (
            statistics.median(each.our_error for each in scores),
            statistics.median(each.their_error for each in scores),
            statistics.fmean(each.our_error < each.their_error for each in scores),
            statistics.fmean(each.is_held for each in scores),
            statistics.median(each.width for each in scores),
        )
        narrow = statistics.fmean(each.width <= 1 / 3 for each in scores)
        print(kind, *(f"{n:.0%}" for n in figures), f"{narrow:.0%} within a third", sep=" | ")
