"""The scheduler's answer to `show`, `explain` and `check`, from the code that it places with."""

from collections.abc import Iterable, Mapping
from typing import Any

from cinder.scheduler import weights
from oslo_config import cfg

from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.scheduler.filter import refusal
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Request
from capacity_reporter.scheduler.weigher import VirtualUsageWeigher, are_comparable
from capacity_reporter.usage import finite


def answer(states: Iterable[Any], ledger: Ledger, question: Mapping[str, Any]) -> dict[str, Any]:
    """Every backend, in the order of preference for a new volume of `size_gb`."""
    properties = {"size": question.get("size_gb", 0)}
    request = Request.read(properties)
    refusals = {state: refusal(state, request) for state in states}
    filter_enabled = "VirtualUsageFilter" in cfg.CONF.scheduler_default_filters
    candidates = [state for state, reason in refusals.items() if not (reason and filter_enabled)]
    ranks = {state: rank for rank, state in enumerate(_ranked(candidates, properties), start=1)}
    backends = [
        {
            "name": state.backend_id,
            "rank": ranks.get(state),
            "refusal": refusals[state],
            "capabilities": dict(state.capabilities),
            **_our_numbers(state, ledger, request),
        }
        for state in sorted(refusals, key=lambda state: ranks.get(state, len(ranks) + 1))
    ]
    return {
        "scheduler": cfg.CONF.host,
        "weighers": list(cfg.CONF.scheduler_default_weighers),
        "filter_enabled": filter_enabled,
        "by_virtual_usage": are_comparable(candidates),
        "backends": backends,
    }


def _ranked(states: list[Any], properties: Mapping[str, Any]) -> list[Any]:
    weigher = VirtualUsageWeigher()
    weighed = [weights.WeighedHost(state, 0.0) for state in states]
    values = weigher.weigh_objects(weighed, properties) if states else []
    by_state = dict(zip(states, values, strict=True))
    return sorted(states, key=lambda state: -by_state[state] * weigher.weight_multiplier())


def _our_numbers(state: Any, ledger: Ledger, request: Request) -> dict[str, Any]:
    standing = state.standing if isinstance(state, PoolView) else None
    if isinstance(standing, Expired):
        return {"report": "expired", "report_age_seconds": standing.age_seconds}
    if not isinstance(standing, Standing):
        return {"report": "none"}
    usage, doubts = standing.usage, ledger.doubts(standing)
    weighed_ratio, own_ratio_after = standing.rank_key(request.added_bytes(state))
    return {
        "report": "fresh",
        "report_age_seconds": standing.age_seconds,
        "oldest_read_age_seconds": ledger.oldest_read_age(state.location),
        "pool": usage.pool.name,
        "committed_bytes": usage.committed_bytes - standing.pending_bytes,
        "pending_bytes": standing.pending_bytes,
        **usage.ratios(),
        "complete": not doubts,
        "problems": doubts,
        "own_limit_bytes": round(usage.own_limit_bytes),
        "own_limit": "quota" if usage.pool.quota_bytes else "room",
        "own_ratio_after": finite(own_ratio_after),
        "weighed_ratio": finite(weighed_ratio),
        "limiting_osd": standing.cluster.limiting_osd(usage),
        "storage_ratio_by_pool": standing.cluster.contributions(usage),
    }
