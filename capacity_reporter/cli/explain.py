"""`capacity-reporter explain`."""

import argparse
from collections.abc import Iterator

from oslo_config import cfg

from capacity_reporter import rpc
from capacity_reporter.cli import flags, output, scheduler_client
from capacity_reporter.conf import files
from capacity_reporter.exception import CapacityReporterError
from capacity_reporter.model import answer as messages
from capacity_reporter.model.answer import Answer, BackendAnswer, Question
from capacity_reporter.settings import service_of
from capacity_reporter.text import GIB, printable, size_text

_COLUMNS = (
    "rank",
    "name",
    "pool",
    "report",
    "weighed_ratio",
    "own_ratio_after",
    "committed_bytes",
    "pending_bytes",
    "own_limit_bytes",
    "own_limit",
    "storage_ratio",
    "limiting_osd",
    "storage_ratio_by_pool",
    "refusal",
    "refused_by",
    "handicap",
    "ratio_offset",
    "placement",
    "service",
)
_POOLS_NAMED = 4
_LEGEND = {
    "own": "(Provisioned + pending + this volume) / the usable part of the pool's quota, or of "
    "its disks.",
    "OSD": "What all pools have provisioned on its fullest OSD / that OSD's usable capacity. The "
    "higher of the two ratios counts. The lowest backend wins, and own breaks a tie.",
}


def add_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--size",
        type=flags.whole_number(2**31 - 1),
        required=True,
        metavar="GIB",
        help="the volume's size in GiB",
    )
    command.add_argument(
        "--volume-type", metavar="NAME", help="its type's name or id (default: Cinder's default)"
    )
    command.add_argument(
        "--availability-zone", metavar="ZONE", help="its zone (default: Cinder's default)"
    )


def run(arguments: argparse.Namespace) -> int:
    question = Question(
        arguments.size, arguments.volume_type, arguments.availability_zone, out_of_service=True
    )
    transport = rpc.make_transport(files.load(arguments.config, cfg.CONF))
    answer = scheduler_client.query(transport, question)
    if answer.scheduler is None:
        raise CapacityReporterError(scheduler_client.NO_PLUGIN)
    problems = scheduler_client.problems_of(answer)
    if arguments.format == "table":
        output.print_problems(problems)
        for backend in answer.backends:
            for line in _working(backend, answer, question):
                output.print_line(printable(line))
        output.print_notes(_notes(answer, question))
        output.print_legend(_LEGEND)
        return 0
    rows = output.as_dicts(answer.backends, _COLUMNS)
    document = messages.encode(answer) | {"size_bytes": question.size_gb * GIB, "backends": rows}
    del document["error"]
    output.print_data(arguments.format, document, rows, _COLUMNS, problems)
    return 0


def _ratio(value: float | None) -> str:
    return "infinite" if value is None else f"{value:.3f}"


def _working(backend: BackendAnswer, answer: Answer, question: Question) -> Iterator[str]:
    title = f"{backend.rank or '-'}. {service_of(backend.name)}"
    if backend.service != "enabled":
        yield f"{title}: it is {backend.service}, so the scheduler does not consider it"
        return
    if backend.refused_by:
        has_reason = backend.refused_by == "VirtualUsageFilter"
        yield f"{title}: refused by {backend.refused_by}" + f": {backend.refusal}" * has_reason
        return
    if backend.report == "fresh":
        yield f"{title}, pool {backend.pool}: {_ratio(backend.weighed_ratio)}"
        yield from _arithmetic(backend, question.size_gb * GIB)
    elif backend.weighed_ratio is not None:
        yield f"{title}: {backend.weighed_ratio:.3f}"
        yield "   Its report has expired. This is its last ratio plus all placed since."
    else:
        yield f"{title}: no report, so it keeps the place that Cinder's weigher gives it"
    if backend.ratio_offset:
        yield f"   ratio_offsets adds {backend.ratio_offset:+g}"
    if backend.handicap:
        yield f"   Moved down, because {backend.handicap}."
    if backend.refusal:
        verdict = (
            "refuses this" if answer.filter_enabled else "would refuse this if it were enabled"
        )
        yield f"   VirtualUsageFilter {verdict}: {backend.refusal}"


def _arithmetic(backend: BackendAnswer, size_bytes: int) -> Iterator[str]:
    amounts = map(size_text, (backend.committed_bytes, backend.pending_bytes, size_bytes))
    limit = "quota" if backend.own_limit == "quota" else "usable"
    if backend.quota_bytes and backend.own_limit_bytes != backend.quota_bytes:
        limit = f"usable of a {size_text(backend.quota_bytes)} quota"
    yield (
        f"   own  {_ratio(backend.own_ratio_after)} = ({' + '.join(amounts)})"
        f" / {size_text(backend.own_limit_bytes)} {limit}"
    )
    parts = list((backend.storage_ratio_by_pool or {}).items())
    terms = [f"{name} {part:.3f}" for name, part in parts[:_POOLS_NAMED]]
    if len(parts) > _POOLS_NAMED and backend.storage_ratio is not None:
        named = sum(part for _, part in parts[:_POOLS_NAMED])
        terms.append(f"other pools {backend.storage_ratio - named:.3f}")
    osd = "" if backend.limiting_osd is None else f", on osd.{backend.limiting_osd}"
    total = f"   OSD  {_ratio(backend.storage_ratio)}"
    yield " = ".join(filter(None, (total, " + ".join(terms)))) + osd
    if backend.placement == "expected":
        yield "        by the expected placement of its data, not a measured one"


def _notes(answer: Answer, question: Question) -> Iterator[str]:
    zones = " or ".join(answer.availability_zones)
    yield f"For {question.size_gb} GiB of type {answer.volume_type} in zone {zones}."
    if answer.backends and answer.is_random:
        yield "scheduler_weight_handler chooses at random, so there is no order."
    elif not any(backend.rank for backend in answer.backends):
        yield "No backend would take this volume."
    elif answer.observe_only:
        winner = service_of(answer.would_choose or "no backend")
        yield f"observe_only is set, so this is Cinder's order. The plugin would choose {winner}."
    elif not answer.by_virtual_usage:
        yield "Ranked by Cinder's own numbers: no report is fresh, or the weigher is off."
    elif answer.weighers != ["VirtualUsageWeigher"]:
        yield f"Ranked by these weighers together: {', '.join(answer.weighers)}."
