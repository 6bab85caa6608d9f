"""`capacity-reporter check`: named checks, each a success, a warning or a failure."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from oslo_config import cfg

from capacity_reporter import __version__, rpc
from capacity_reporter.cli import output, scheduler_client
from capacity_reporter.cli.studies import studier
from capacity_reporter.conf import backends, files, options
from capacity_reporter.exception import AccessDenied, BadMessage, CapacityReporterError, NoAnswer
from capacity_reporter.model.answer import Answer, BackendAnswer, Question
from capacity_reporter.model.census import fault_lines
from capacity_reporter.model.report import Report
from capacity_reporter.placement import capabilities
from capacity_reporter.reading.access import Access
from capacity_reporter.reading.surveyor import Surveyor
from capacity_reporter.settings import Backend, Settings, names_of, service_of
from capacity_reporter.survey.value import Survey, utc_now
from capacity_reporter.text import one_safe_line, some_of
from capacity_reporter.usage import shared_disks
from capacity_reporter.usage.problems import Problems
from capacity_reporter.views import over_subscription
from capacity_reporter.views.forecast.cluster import WITHOUT_LOGIN, Options
from capacity_reporter.views.forecast.history import readings_of
from capacity_reporter.views.verdict.judge import Assessment

_STALE_SECONDS = 30


class Check(NamedTuple):
    check: str
    status: Literal["success", "warning", "failure"]
    detail: str


def run(arguments: argparse.Namespace) -> int:
    conf = files.load(arguments.config, cfg.CONF)
    results = [r._replace(detail=one_safe_line(r.detail)) for r in _checks(conf, arguments.config)]
    problems = [f"{r.check}: {r.detail}" for r in results if _leaves_a_gap(r)]
    if arguments.format == "table":
        output.print_problems(problems)
        output.print_table(("Check", "Status", "Detail"), results)
    else:
        rows = [result._asdict() for result in results]
        output.print_data(arguments.format, {"checks": rows}, rows, Check._fields, problems)
    return int(any(result.status == "failure" for result in results))


def _leaves_a_gap(result: Check) -> bool:
    """Whether something could not be looked at, as opposed to having been found wanting."""
    if result.check in ("configuration", "bindings", "broker", "plugin"):
        return result.status == "failure"
    if result.check == "self-test":
        return result.status == "warning"
    return result.check in ("ceph", "key") and result.status != "success"


def _checks(conf: cfg.ConfigOpts, config: Sequence[str]) -> Iterator[Check]:
    try:
        settings, found = options.read_settings(conf), backends.rbd_backends(conf)
        transport = rpc.make_transport(conf)
    except CapacityReporterError as error:
        yield Check("configuration", "failure", str(error))
        return
    yield Check("configuration", "success", f"RBD backends: {', '.join(b.name for b in found)}")
    files_found = [
        *(f"--config-file={path}" for path in conf.config_file),
        *(f"--config-dir={path}" for path in conf.config_dir),
    ]
    survey, surveyor = None, Surveyor(Access(config or files_found))
    try:
        survey = surveyor.read(WITHOUT_LOGIN, keeps_going=True)
    except CapacityReporterError as error:
        yield Check("bindings", "failure", str(error))
    else:
        yield Check("bindings", "success", "rados and rbd can be imported")
        yield from _ceph(survey)
        for fsid, report in survey.reports.items():
            yield from _written_data(report)
            yield _librbd(fsid, survey, surveyor)
        if survey.reports:
            yield _verdict(survey)
    try:
        reporter, reporter_version = _reporter(transport, found)
    except CapacityReporterError as error:
        yield Check("broker", "failure", str(error))
        return
    yield Check("broker", "success", "connected")
    yield reporter
    try:
        answer = scheduler_client.query(transport, Question(out_of_service=True))
    except CapacityReporterError as error:
        yield Check("plugin", "failure", str(error))
        return
    yield from _plugin(answer, settings)
    yield _versions(reporter_version, answer)
    if answer.scheduler:
        yield from _report_ages(answer.backends, found)
    if survey:
        yield from _over_subscription(answer, survey, settings)


def _ceph(survey: Survey) -> Iterator[Check]:
    for fault, line in fault_lines(survey.faults):
        name = "key" if isinstance(fault.error, AccessDenied) else "ceph"
        yield Check(name, "warning" if fault.is_neighbour else "failure", line)
    for report in survey.reports.values():
        problems = Problems(report.layout, report.counts).of_all()
        yield from (Check("ceph", "warning", f"incomplete: {problem}") for problem in problems)
    yield from (Check("ceph", "warning", f"incomplete: {problem}") for problem in survey.problems)
    if not survey.faults:
        counted = sum(len(report.counts) for report in survey.reports.values())
        yield Check("key", "success", f"every RBD pool can be read ({counted} in all)")


def _verdict(survey: Survey) -> Check:
    """It never fails: full disks are no fault of the installation."""
    with studier() as studies_of:
        found = Assessment(
            studies_of(survey), readings_of(survey, is_present=True), Options(), utc_now()
        )
    said = f"{found.urgency.label}: {found.headline}"
    if found.urgency:
        return Check("verdict", "warning", f"{said} {shared_disks.WHAT_TO_DO}")
    return Check("verdict", "success", said)


def _librbd(fsid: str, survey: Survey, surveyor: Surveyor) -> Check:
    try:
        compared, difference = surveyor.compare_with_librbd(survey, fsid)
    except CapacityReporterError as error:
        return Check("self-test", "warning", f"cluster {fsid} was not compared: {error}")
    if difference:
        return Check("self-test", "failure", f"cluster {fsid}: {difference}")
    if not compared:
        return Check("self-test", "success", f"cluster {fsid} has no RBD image to compare")
    sample = f"{compared} of the RBD images of cluster {fsid}"
    return Check("self-test", "success", f"librbd agrees with us on {sample}")


def _written_data(report: Report) -> Iterator[Check]:
    yield from (Check("written data", "warning", w) for w in shared_disks.warnings(report.layout))
    yield from (Check("written data", "success", line) for line in shared_disks.all_clears(report))


def _reporter(transport: rpc.Transport, found: Sequence[Backend]) -> tuple[Check, str | None]:
    """With its version, if one answers."""
    try:
        host, version, fault = scheduler_client.find_reporter(transport)
    except BadMessage as error:
        return Check("reporter", "failure", str(error)), None
    except NoAnswer:
        if all(backend.reports_itself for backend in found):
            detail = "every backend reports from its volume driver"
            return Check("reporter", "success", detail), None
        detail = "none is running; start `capacity-reporter serve`"
        return Check("reporter", "failure", detail), None
    if fault:
        detail = f"running on {host}, but it cannot publish: {fault}"
        return Check("reporter", "failure", detail), version
    return Check("reporter", "success", f"running on {host}"), version


def _versions(reporter: str | None, answer: Answer) -> Check:
    versions = {"this command": __version__, "reporter": reporter, "plugin": answer.version}
    told = (f"{part} {version}" for part, version in versions.items() if version)
    return Check("versions", "success", ", ".join(told))


def _plugin(answer: Answer, settings: Settings) -> Iterator[Check]:
    if not answer.scheduler:
        yield Check("plugin", "warning", f"not enabled; {scheduler_client.HOW_TO_ENABLE}")
    elif "VirtualUsageWeigher" not in answer.weighers:
        yield Check("plugin", "warning", f"the weigher is off; {scheduler_client.HOW_TO_ENABLE}")
    elif silent := [
        backend.name
        for backend in answer.backends
        if backend.report == "none" and capabilities.location_of(backend.name, backend.capabilities)
    ]:
        yield Check(
            "plugin",
            "warning",
            f"no report for {some_of(silent)}, so it is placed by free capacity; run a reporter "
            "beside its cinder-volume",
        )
    else:
        mode = ", only observing (observe_only)" if answer.observe_only else ""
        yield Check("plugin", "success", f"enabled on {answer.scheduler}{mode}")
    if settings.refuse_nearly_full and not (answer.filter_enabled or answer.observe_only):
        yield Check(
            "plugin",
            "warning",
            "refuse_nearly_full does nothing without VirtualUsageFilter; add that to "
            "scheduler_default_filters",
        )
    known = {name for backend in answer.backends for name in names_of(backend.name)}
    if unknown := sorted({*settings.ratio_offsets, *settings.avoid_backends} - known):
        yield Check(
            "plugin",
            "warning",
            f"ratio_offsets or avoid_backends names {some_of(unknown)}, and no such backend is up; "
            "give the name of a backend's section, or host@section",
        )


def _report_ages(held: Sequence[BackendAnswer], found: Sequence[Backend]) -> Iterator[Check]:
    by_name = {service_of(backend.name): backend for backend in held}
    reported = (name for name, backend in by_name.items() if backend.report != "none")
    for name in dict.fromkeys([*(backend.name for backend in found), *reported]):
        remedy = "check that a reporter runs beside it, and read that reporter's log"
        if (backend := by_name.get(name)) is None:
            yield Check("report age", "warning", f"{name} is not up; see `cinder service-list`")
            continue
        name += "" if backend.service == "enabled" else f" ({backend.service})"
        if backend.report != "fresh":
            yield Check("report age", "failure", f"{name} has no fresh report; {remedy}")
        elif (age := backend.report_age_seconds or 0) > _STALE_SECONDS:
            yield Check("report age", "warning", f"{name}: {age:.0f} s; {remedy}")
        else:
            yield Check("report age", "success", f"{name}: {age:.0f} s")


def _over_subscription(answer: Answer, survey: Survey, settings: Settings) -> Iterator[Check]:
    def results(check: str, found: Iterable[over_subscription.Allowance]) -> Iterator[Check]:
        return (Check(check, "warning" if v.is_warning else "success", v.text) for v in found)

    yield from results("capacity filter", over_subscription.by_own_total(answer, survey, settings))
    for report in survey.reports.values():
        yield from results(
            "allowed ratio", over_subscription.by_all_pools(report, answer.filter_enabled)
        )
