"""What a plan copies, beside simpler orders and an exact solver; and how long it takes to make."""

import itertools
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from scipy import optimize, sparse

from capacity_reporter import api
from capacity_reporter.text import GIB
from capacity_reporter.views.rebalance.balance import Balance
from capacity_reporter.views.rebalance.facts import Facts, Limits
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.rebalance.planner import make_plan
from tools import generated_clouds
from tools.sandbox.processes import Sandbox

_SEEDS = range(40)
_SOLVER_SECONDS = 5


@dataclass(frozen=True)
class _Item:
    pool: int
    size_gb: int
    # What it has written, and the charge for a move.
    cost_gb: float


@dataclass(frozen=True)
class _Problem:
    items: list[_Item]
    # By pool, the whole GiB that it may gain and stay within the final ratio. Negative: must lose.
    space_gb: list[int]


def _problem(facts: Facts, final_ratio: float) -> _Problem:
    """In these clouds a pool's ratio depends on its own total alone."""
    balance = Balance.of(facts.reports)
    usages = map(balance.usage, sorted(balance.on_same_disks))
    space = [((final_ratio + 1e-9) * u.own_limit_bytes - u.committed_bytes) // GIB for u in usages]
    items = [
        _Item(image.pool_id, image.size_bytes // GIB, (details.written_bytes or 0) / GIB + 1)
        for image, details in facts.descriptions.items()
        if details
    ]
    return _Problem(items, list(map(int, space)))


def _in_order(problem: _Problem, key: Callable[[_Item], float]) -> float | None:
    """The cost of moving volumes in one order, each to the most space. None if that gets stuck."""
    space, cost = list(problem.space_gb), 0.0
    for item in sorted(problem.items, key=key):
        to = space.index(max(space))
        if space[item.pool] < 0 and item.size_gb <= space[to]:
            space[item.pool] += item.size_gb
            space[to] -= item.size_gb
            cost += item.cost_gb
    return cost if min(space) >= 0 else None


def _optimum(problem: _Problem) -> tuple[float, bool]:
    """Any volume may go to any pool. If the time runs out, this is the solver's lower bound.

    The unknowns are whether each volume leaves its pool, and how many of each size reach each pool.
    """
    items, pools = problem.items, len(problem.space_gb)
    sizes = sorted({item.size_gb for item in items})
    arrivals = list(itertools.product(range(pools), sizes))
    # A row for each pool's growth, and one for each size, of which all that leave must arrive.
    rows = sparse.lil_matrix((pools + len(sizes), len(items) + len(arrivals)))
    changes = [(item.pool, item.size_gb, -1) for item in items] + [(*to, 1) for to in arrivals]
    for column, (pool, size_gb, sign) in enumerate(changes):
        rows[pool, column], rows[pools + sizes.index(size_gb), column] = sign * size_gb, sign
    zeros = [0] * len(sizes)
    solved = optimize.milp(
        [item.cost_gb for item in items] + [0] * len(arrivals),
        constraints=optimize.LinearConstraint(
            rows, [-math.inf] * pools + zeros, problem.space_gb + zeros
        ),
        integrality=[1] * len(changes),
        bounds=optimize.Bounds(0, [1] * len(items) + [len(items)] * len(arrivals)),
        options={"time_limit": _SOLVER_SECONDS},
    )
    return solved.mip_dual_bound, solved.success


def _highest(plan: Plan) -> float:
    return max(pool.after.virtual_usage_ratio or 0 for pool in plan.pools if pool.after)


def _compare(title: str, limits: Limits, written: tuple[float, float]) -> None:
    orders: dict[str, Callable[[_Item], float]] = {
        "emptiest first": lambda item: item.cost_gb / item.size_gb,
        "largest first": lambda item: -item.size_gb,
        "smallest first (Watcher)": lambda item: item.size_gb,
    }
    costs: dict[str, list[float]] = {name: [] for name in ("rebalance", *orders)}
    proofs = []
    for seed in _SEEDS:
        pools = 3 + seed // 2 % 4
        volumes = pools * (30, 60, 120)[seed % 3]
        facts = generated_clouds.seeded(seed, pools, volumes, written=written).facts()
        plan = make_plan(facts, limits)
        if not plan.moves:
            continue
        problem = _problem(facts, max(_highest(plan), limits.target_ratio or 0))
        least, is_proven = _optimum(problem)
        proofs.append(is_proven)
        costs["rebalance"].append((plan.copy_bytes / GIB + len(plan.moves)) / least)
        for name, key in orders.items():
            if cost := _in_order(problem, key):
                costs[name].append(cost / least)
    print(f"{title}: {len(proofs)} clouds needed moves; the optimum is proven on {sum(proofs)}")
    for name, found in costs.items():
        figures = f"median {statistics.median(found):.3f}, worst {max(found):.3f}" if found else "-"
        print(f"  {name:26}{figures}; reached the ratio on {len(found)}")


def _time_large_clouds() -> None:
    for seed, disks in ((0, "separate disks"), (1, "quotas on shared disks")):
        facts = generated_clouds.seeded(seed, 50, 100_000, osds_in_a_pool=20).facts()
        for name, limits in (
            ("level", Limits()),
            ("drain", Limits(drained=frozenset({"host@p0"}))),
        ):
            started = time.perf_counter()
            plan = make_plan(facts, limits)
            print(
                f"100,000 volumes, 50 pools, 1,000 OSDs, {disks}, {name}: "
                f"{len(plan.moves):,} moves in {time.perf_counter() - started:.1f} s"
            )


def _time_relief(pools: int) -> None:
    cloud = generated_clouds.seeded(0, pools, 100_000, 1000 // pools).with_data()
    survey = cloud.survey()
    target = generated_clouds.use_between(api.plan(survey, Limits(target_use=1)), 0.7)
    started = time.perf_counter()
    plan = api.plan(survey, Limits(target_use=target))
    print(
        f"100,000 volumes, {pools} pools, 1,000 OSDs, --target-use: {len(plan.moves):,} moves in "
        f"{time.perf_counter() - started:.1f} s, "
        f"{plan.copy_bytes / generated_clouds.least_to_copy(cloud, target):.3f} times the least"
    )


def _compare_relief(title: str, written: tuple[float, float]) -> None:
    """The least is taken to be just what must be freed, as if a volume could be cut anywhere."""
    times = []
    for seed in range(0, 2 * len(_SEEDS), 2):
        pools = 3 + seed // 2 % 4
        cloud = generated_clouds.seeded(seed, pools, pools * (30, 60, 120)[seed % 3], 1, written)
        survey = cloud.with_data().survey()
        target = generated_clouds.use_between(api.plan(survey, Limits(target_use=1)), 0.5)
        plan = api.plan(survey, Limits(target_use=min(1, target)))
        if max(pool.after.fullest_osd_use or 0 for pool in plan.pools if pool.after) <= target:
            times.append(plan.copy_bytes / generated_clouds.least_to_copy(cloud, min(1, target)))
    figures = f"median {statistics.median(times):.3f}, worst {max(times):.3f}"
    print(f"--target-use, {title}: {figures}; reached on {len(times)} of {len(_SEEDS)}")


def run(_sandbox: Sandbox) -> None:
    _time_relief(50)
    _time_relief(3)
    _compare_relief("mostly empty", generated_clouds.MOSTLY_EMPTY)
    _compare_relief("half written", generated_clouds.HALF_WRITTEN)
    _time_large_clouds()
    _compare("Mostly empty, no limits", Limits(), generated_clouds.MOSTLY_EMPTY)
    _compare("Mostly empty, to 1.1", Limits(target_ratio=1.1), generated_clouds.MOSTLY_EMPTY)
    _compare("Half written, no limits", Limits(), generated_clouds.HALF_WRITTEN)
