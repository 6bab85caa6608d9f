"""What `max_over_subscription_ratio` allows, in both of the ways in which it is judged.

Cinder's `CapacityFilter` compares one pool's provisioned total with that pool's own total capacity.
`VirtualUsageFilter` compares it with `virtual_usage_ratio`, which counts every pool on the disks.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from capacity_reporter.model.answer import Answer, BackendAnswer
from capacity_reporter.model.census import PoolKey
from capacity_reporter.model.report import Report, Sender
from capacity_reporter.placement import capabilities
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Standing
from capacity_reporter.settings import Settings
from capacity_reporter.survey.value import Survey
from capacity_reporter.text import some_of
from capacity_reporter.usage.pools import pool_rows_of

_OPTION = "max_over_subscription_ratio"


class Allowance(NamedTuple):
    is_warning: bool
    text: str


def by_all_pools(report: Report, filter_enabled: bool) -> Iterator[Allowance]:
    """Our own account, with the values that the report's routes were configured with."""
    alike = defaultdict(list)
    for pool in pool_rows_of(report):
        if pool.over_allowed_ratio is not None and pool.allowed_ratio is not None:
            alike[pool.over_allowed_ratio, pool.allowed_ratio].append(pool)
    for (is_over, allowed), pools in sorted(alike.items(), reverse=True):
        ratios = [pool.virtual_usage_ratio for pool in pools]
        highest = "infinite" if None in ratios else f"{max(r or 0 for r in ratios):.2f}x"
        if not filter_enabled:
            enforced = "Nothing enforces that, as VirtualUsageFilter is not enabled"
        elif is_over:
            enforced = "With that value, VirtualUsageFilter refuses creates and extends there"
        else:
            enforced = "VirtualUsageFilter enforces that"
        yield Allowance(
            is_over,
            f"Counting every pool on the same disks, the ratio of "
            f"{some_of([pool.name for pool in pools])} is {'up to ' * (len(pools) > 1)}"
            f"{highest}, {'above' if is_over else 'within'} this file's {_OPTION} of {allowed:g}. "
            f"{enforced}",
        )


def by_own_total(answer: Answer, survey: Survey, settings: Settings) -> Iterator[Allowance]:
    """Cinder's account of each backend: with the running value, and the file's if that differs."""
    ledger, sender = Ledger(settings), Sender()
    for report in survey.reports.values():
        ledger.receive(sender.message(report=report))
    # A snapshot or a clone asks `CapacityFilter` for as much as its volume's size.
    largest: dict[PoolKey, int] = {}
    for image in survey.images or ():
        pool = image.pool_key
        largest[pool] = max(largest.get(pool, 1), image.size_bytes)
    for backend in answer.backends:
        location = capabilities.location_of(backend.name, backend.capabilities)
        standing = location and ledger.standings([location]).get(location)
        if not location or not isinstance(standing, Standing):
            continue
        merged = backend.capabilities | capabilities.measured(standing)
        if not capabilities.has_known_size(merged):
            continue
        needed = capabilities.whole_gib(largest.get((location.fsid, standing.image_pool.id), 1))
        running = _allowance(location.backend, merged, "the running", needed, standing)
        if not answer.scheduler:
            running = running._replace(text=running.text + _without_plugin(backend))
        elif answer.observe_only:
            running = running._replace(text=f"{running.text}. That is without observe_only")
        yield running
        if standing.route.backend == location.backend:
            allowed = standing.route.allowed_ratio
            in_file = merged | {_OPTION: "auto" if allowed is None else allowed}
            # The plugin shows `auto` as the number that it came to a moment ago.
            tolerance = 0.05 if allowed is None else 1e-9
            if not math.isclose(_ratio(in_file), _ratio(merged), rel_tol=tolerance):
                yield _allowance(location.backend, in_file, "this file's", needed, standing)


def _ratio(reported: Mapping[str, Any]) -> float:
    return capabilities.over_subscription_ratio(reported, reported[_OPTION])


def _allowance(
    name: str, reported: Mapping[str, Any], whose: str, needed_gb: int, standing: Standing
) -> Allowance:
    headroom = capabilities.headroom_gb(reported)
    value = "auto" if reported[_OPTION] == "auto" else f"{_ratio(reported):g}"
    facts = (
        f"{name} has provisioned {reported['provisioned_capacity_gb']} GiB. At {whose} {_OPTION} "
        f"of {value}, Cinder's CapacityFilter, which judges this pool by its own total,"
    )
    if headroom >= needed_gb:
        allows = f"{facts} allows {math.floor(headroom)} GiB more"
        if standing.is_nearly_full:
            return Allowance(True, f"{allows}, although the pool is nearly full of written data")
        return Allowance(False, f"{allows}, which is not free space")
    refused = "all" if headroom < 1 else f"those over {math.floor(headroom)} GiB"
    remedy = "add capacity" + f", or raise its {_OPTION}" * (not standing.is_nearly_full)
    return Allowance(True, f"{facts} refuses creates, extends and snapshots ({refused}); {remedy}")


def _without_plugin(backend: BackendAnswer) -> str:
    own = backend.capabilities
    if not capabilities.has_known_size(own):
        return ""
    counted = own.get("provisioned_capacity_gb", own.get("allocated_capacity_gb", 0))
    headroom = capabilities.headroom_gb(own | {"provisioned_capacity_gb": counted})
    return (
        f". That is with the plugin; today Cinder counts {counted:g} GiB, and allows "
        f"{max(0, math.floor(headroom))} GiB more"
    )
