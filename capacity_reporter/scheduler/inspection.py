"""The scheduler's answer to `show`, `explain` and `check`, from the code that it places with."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from cinder import objects
from cinder.common import constants
from oslo_config import cfg

from capacity_reporter import __version__
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model import answer as messages
from capacity_reporter.model.answer import Answer, BackendAnswer, Question
from capacity_reporter.placement import ranking, record
from capacity_reporter.placement.ledger import Ledger
from capacity_reporter.placement.standing import Expired, Standing
from capacity_reporter.scheduler import configured, rehearsal, weigher
from capacity_reporter.scheduler.filter import refusal
from capacity_reporter.scheduler.pool_view import PoolView
from capacity_reporter.scheduler.request import Request
from capacity_reporter.usage.fill import Fill
from capacity_reporter.usage.ratios import finite

# Each backend's row would otherwise name every pool on its disks.
_MOST_CONTRIBUTIONS = 200


def answer(host_manager: Any, context: Any, question: object) -> dict[str, Any]:
    """Answer a command's question by running the scheduler's own filters and weighers.

    Nothing is placed. A `CapacityReporterError` goes back in the answer's `error`.
    """
    try:
        return messages.encode(
            _rehearsed(host_manager, context, messages.decode(question, Question))
        )
    except CapacityReporterError as error:
        return messages.encode(Answer([], cfg.CONF.host, error=str(error)))


def _rehearsed(host_manager: Any, context: Any, question: Question) -> Answer:
    if question.only_version:
        return Answer([], cfg.CONF.host, version=__version__)
    own_states = list(host_manager.cinder_s_states(context))
    views, observes = host_manager.merged(own_states), configured.settings().observe_only
    outcome = ours = rehearsal.Rehearsal([], {})
    request_spec = {}
    if question.size_gb:
        properties = rehearsal.properties_of_a_create(context, question)
        outcome = ours = rehearsal.rehearse(host_manager, views, properties)
        if observes:
            outcome = rehearsal.rehearse(host_manager, own_states, properties)
        request_spec = properties["request_spec"]
    found = _answer(views, host_manager.ledger, question, outcome)
    backends = found.backends
    if is_random := "stochastic" in cfg.CONF.scheduler_weight_handler.lower():
        backends = [replace(backend, rank=None) for backend in backends]
    if question.out_of_service:
        backends += _out_of_service(host_manager, context, {view.backend_id for view in views})
    return replace(
        found,
        backends=backends,
        filters=list(cfg.CONF.scheduler_default_filters),
        volume_type=request_spec.get("volume_type", {}).get("name"),
        availability_zones=request_spec.get("availability_zones", []),
        observe_only=observes,
        would_choose=ours.order[0].backend_id if observes and ours.order else None,
        is_random=is_random,
    )


def _is_filter_enabled() -> bool:
    is_listed = "VirtualUsageFilter" in cfg.CONF.scheduler_default_filters
    return is_listed and not configured.settings().observe_only


def _answer(
    states: list[Any], ledger: Ledger, question: Question, outcome: rehearsal.Rehearsal
) -> Answer:
    ranks = {state.backend_id: rank for rank, state in enumerate(outcome.order, start=1)}
    backends = [
        replace(row, rank=ranks.get(row.name), refused_by=outcome.refused_by.get(row.name))
        for row in _rows(states, ledger, question.size_gb)
    ]
    return Answer(
        backends=sorted(backends, key=lambda backend: backend.rank or len(ranks) + 1),
        scheduler=cfg.CONF.host,
        version=__version__,
        weighers=list(cfg.CONF.scheduler_default_weighers),
        filter_enabled=_is_filter_enabled(),
        by_virtual_usage=(
            "VirtualUsageWeigher" in cfg.CONF.scheduler_default_weighers
            and weigher.are_comparable(outcome.order if question.size_gb else states)
        ),
    )


def _out_of_service(host_manager: Any, context: Any, listed: set[str]) -> Iterator[BackendAnswer]:
    """Yield a row for each frozen or disabled backend whose service is up.

    Cinder forgets the state of such a backend, but keeps its capabilities.
    """
    services = objects.ServiceList.get_all(context, {"topic": constants.VOLUME_TOPIC})
    for service in services:
        reports = host_manager.service_states
        capabilities = reports.get(service.cluster_name) or reports.get(service.host)
        if not (service.disabled or service.frozen) or not capabilities or not service.is_up:
            continue
        state = host_manager.backend_state_cls(service.host, service.cluster_name)
        state.update_from_volume_capability(capabilities, service=dict(service))
        # An active-active cluster is in service while any of its members is.
        pools = [pool for pool in state.pools.values() if pool.backend_id not in listed]
        listed.update(pool.backend_id for pool in pools)
        for row in _rows(host_manager.merged(pools), host_manager.ledger, size_gb=0):
            yield replace(row, service="frozen" if service.frozen else "disabled")


def _rows(states: list[Any], ledger: Ledger, size_gb: int) -> Iterator[BackendAnswer]:
    properties = {"size": size_gb}
    request = Request.read(properties)
    fresh = [s.standing for s in states if isinstance(getattr(s, "standing", None), Standing)]
    doubts = iter(ledger.doubts_of_each(fresh))
    fill_of = functools.cache(lambda cluster: Fill(cluster.layout))
    for state, candidate in zip(states, weigher.candidates(states, properties), strict=True):
        score, standing = ranking.score(candidate), candidate.standing
        row = BackendAnswer(
            name=state.backend_id,
            capabilities=dict(state.capabilities),
            refusal=refusal(state, request),
            handicap=record.HANDICAPS.get(ranking.handicap(candidate)),
            ratio_offset=candidate.preference.ratio_offset,
            weighed_ratio=finite(score.ratio) if score else None,
        )
        if isinstance(standing, Expired):
            row = replace(row, report="expired", report_age_seconds=standing.age_seconds)
        elif standing:
            row = _with_numbers(row, state, standing, ledger, next(doubts), candidate.added_bytes)
            row = _with_written_data(row, standing, fill_of(standing.cluster))
        yield row


def _with_written_data(row: BackendAnswer, standing: Standing, fill: Fill) -> BackendAnswer:
    pool = standing.usage.pool
    return replace(
        row,
        quota_bytes=pool.quota_bytes or None,
        nearly_full=standing.is_nearly_full,
        fullest_osd_use=fill.fullest_osd_use(pool),
        quota_used_bytes=pool.quota_used_bytes,
        writable_bytes=fill.writable_bytes(pool),
    )


def _with_numbers(
    row: BackendAnswer,
    view: PoolView,
    standing: Standing,
    ledger: Ledger,
    doubts: list[str],
    added_bytes: int,
) -> BackendAnswer:
    usage, cluster = standing.usage, standing.cluster
    # Only `explain` prints these.
    parts = cluster.contributions(usage, _MOST_CONTRIBUTIONS) if added_bytes else {}
    return replace(
        row,
        report="fresh",
        report_age_seconds=standing.age_seconds,
        oldest_read_age_seconds=ledger.oldest_read_age(view.location),
        pool=usage.pool.name,
        committed_bytes=usage.committed_bytes - standing.pending_bytes,
        pending_bytes=standing.pending_bytes,
        own_ratio=finite(usage.own_ratio()),
        storage_ratio=finite(usage.storage_ratio),
        virtual_usage_ratio=finite(usage.virtual_usage_ratio),
        complete=not doubts,
        problems=doubts,
        own_limit_bytes=round(usage.own_limit_bytes),
        own_limit="quota" if usage.pool.quota_bytes else "room",
        own_ratio_after=finite(usage.own_ratio(added_bytes)),
        limiting_osd=cluster.limiting_osd(usage),
        storage_ratio_by_pool=parts,
        placement=usage.pool.placement,
    )
