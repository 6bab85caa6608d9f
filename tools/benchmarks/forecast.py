"""How the dates of `forecast` and its safe ratio hold, on simulated and on real figures.

    tools/test -e benchmark -- forecast [FILE.csv ...]

A file has the columns `date,bytes` for a history, or else the provisioned and the written size of
one disk in each row.
"""

import csv
import random
import statistics
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from capacity_reporter.views.forecast.image_sums import ImageSums, OldImages
from capacity_reporter.views.forecast.ratio import LEAST_OLD_IMAGES, fill_of_old_images
from tools.generated_histories import KINDS, Past, by_forecast, real, score, simulated
from tools.sandbox.processes import Sandbox

_SEEDS = range(2000, 2200)
_DAYS = (60, 180, 365)
_SAMPLES = 2000


def _print_dates(name: str, days: int, histories: Sequence[Past]) -> None:
    if histories:
        ours = score(histories, by_forecast)
        simple = score(histories, lambda each: (0, each.by_twice_the_rate()))
        figures = (*ours, simple.too_late, simple.earliest)
        print(name, days, len(histories), *(f"{n:.0%}" for n in figures), sep=" | ")


def _print_fill(name: str, disks: Sequence[tuple[int, int]]) -> None:
    truth = sum(written for _, written in disks) / sum(size for size, _ in disks)
    for count in (LEAST_OLD_IMAGES, 30, 100, 300):
        draw, lows = random.Random(count), []
        for _ in range(_SAMPLES):
            old = OldImages()
            for size, written in draw.sample(disks, count):
                old.add(size, written)
            lows.append(truth / fill_of_old_images(ImageSums(None, {}, {0: old}), [0]).range[1])
        print(
            f"{name}, {count} disks: the true ratio is below the low end "
            f"{statistics.fmean(low > 1 for low in lows):.0%} of the time, which in the median is "
            f"{statistics.median(lows):.2f} times the truth"
        )


def run(_sandbox: Sandbox) -> None:
    print("History | Days | Cases | Fills before the earliest | Error | Earliest | Twice the rate")
    for path in map(Path, sys.argv[2:]):
        with path.open(newline="") as file:
            header, *rows = csv.reader(file)
        if header[0] != "date":
            _print_fill(path.name, [(int(size), int(written)) for size, written in rows])
            continue
        sizes = {date.fromisoformat(day).toordinal(): float(size) for day, size in rows}
        for days in _DAYS:
            _print_dates(path.name, days, list(real(sizes, days)))
    for kind in KINDS:
        for days in _DAYS:
            _print_dates(kind, days, [simulated(kind, seed, days) for seed in _SEEDS])
