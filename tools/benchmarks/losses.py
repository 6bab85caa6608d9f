"""The error of the estimate beside `crushtool`, and the time of `what-if` for 2,000 OSDs."""

import os
import random
import statistics
import subprocess
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from capacity_reporter import api
from capacity_reporter.reading.crushtool import crushtool
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.losses.aftermath import Outcome, PoolEffect
from capacity_reporter.views.losses.study import Study
from tools.generated_crush import CHUNKS_BY_HOST, PoolOn, survey_on
from tools.sandbox.cloud import BIN
from tools.sandbox.processes import Sandbox

_MEMORY_CAP = 2 * 2**30
_CHUNKS = PoolOn("chunks", CHUNKS_BY_HOST, size=6, min_size=5, data_chunks=4)
_RULES = {
    "Three copies by host": PoolOn(),
    "Three copies by rack": PoolOn(steps="chooseleaf firstn 0 type rack"),
    "Erasure coding 4+2 by host": _CHUNKS,
    "Two hosts in each of two racks": PoolOn(
        steps="choose firstn 2 type rack; chooseleaf firstn 2 type host", size=4
    ),
    "Two OSDs in each of three hosts": replace(
        _CHUNKS, steps="choose indep 3 type host; choose indep 2 type osd", min_size=4
    ),
}


def compared(survey: Survey, most_osds: int = 12) -> Iterator[tuple[PoolEffect, PoolEffect]]:
    """The estimate and crushtool's answer, for the loss of each host and of some OSDs."""
    [fsid] = survey.reports
    with crushtool() as tool:
        study = Study.of(survey, fsid, tool)
        assert study
        assert not study.why_estimated, study.why_estimated
        buckets, osds = study.topology.buckets.values(), sorted(study.topology.osds)
        names = [b.name for b in buckets if b.type == "host" and "~" not in b.name]
        names += [f"osd.{n}" for n in random.Random(0).sample(osds, min(most_osds, len(osds)))]
        pools = sorted(study.report.layout.pools, key=lambda pool: pool.raw_used_bytes)
        largest_on_disks = {study.disks.reaches[pool.id]: pool.id for pool in pools}
        for name in names:
            ours, theirs = (
                (a, study.data.use(a)) for a in (study.estimate([name]), study.after([name]))
            )
            for osds_of_pool, id_ in largest_on_disks.items():
                if not osds_of_pool.isdisjoint(theirs[0].lost):
                    yield PoolEffect.of(id_, *ours), PoolEffect.of(id_, *theirs)


def summary(pairs: list[tuple[PoolEffect, PoolEffect]]) -> str:
    errors = [100 * ((a.fullest.use or 0) - (b.fullest.use or 0)) for a, b in pairs]
    past = sum((b.fullest.use or 0) > a.fullest.at_most + 1e-9 for a, b in pairs)
    wrong = sum(a.outcome is Outcome.RECOVERS is not b.outcome for a, b in pairs)
    unknown = sum(a.outcome is Outcome.UNKNOWN for a, _ in pairs)
    miscounted = sum(a.undersized.value not in (None, b.undersized.value) for a, b in pairs)
    return (
        f"{len(pairs)} losses; error in points: median {statistics.median(map(abs, errors)):.1f}, "
        f"from {min(errors):+.1f} to {max(errors):+.1f}; {past} past the margin; "
        f"{unknown} unknown; {wrong} wrongly said to recover; {miscounted} with a wrong count"
    )


def seeded(pool: PoolOn, seed: int) -> Survey:
    """Three or four racks of unlike hosts, with about 100 copies an OSD."""
    draw = random.Random(seed)
    racks = [
        [[draw.choice((4, 8))] * draw.randint(3, 8) for _ in range(draw.randint(3, 4))]
        for _ in range(draw.randint(3, 4))
    ]
    osds = sum(len(host) for rack in racks for host in rack)
    pg_num = 1 << (100 * osds // pool.size).bit_length() - 1
    return survey_on(racks, replace(pool, pg_num=pg_num, fill=draw.uniform(0.35, 0.6)))


def _time(path: Path, name: str, survey: Survey) -> None:
    api.save(survey, path)
    limited = ("/usr/bin/prlimit", f"--as={_MEMORY_CAP}")
    for how, search_path in (("with", os.environ["PATH"]), ("without", "")):
        started, before = time.perf_counter(), os.times()
        subprocess.run(
            [*limited, BIN / "capacity-reporter", "what-if", "--from", path],
            env={**os.environ, "PATH": search_path},
            capture_output=True,
            check=True,
        )
        cpu = sum(os.times()[2:4]) - sum(before[2:4])
        print(f"{name}, {how} crushtool: {time.perf_counter() - started:.1f} s, {cpu:.1f} s of CPU")


def run(sandbox: Sandbox) -> None:
    path, racks = sandbox.directory("losses") / "capture", [[[8] * 20] * 10] * 10
    few = [PoolOn(f"p{n}", pg_num=2**n, fill=2**n / 2**17) for n in range(8, 16)]
    _time(
        path, "2,000 OSDs, 9 pools", survey_on(racks, *few, replace(_CHUNKS, pg_num=4096, fill=0.1))
    )
    many = [PoolOn(f"p{n}", pg_num=512, fill=0.003) for n in range(200)]
    _time(path, "2,000 OSDs, 200 pools", survey_on(racks, *many))
    for name, pool in _RULES.items():
        print(f"{name}: {summary([p for seed in range(6) for p in compared(seeded(pool, seed))])}")
