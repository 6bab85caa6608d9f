"""The sentences about a forecast that the terminal and the page share."""

import math
from collections.abc import Iterator, Sequence
from datetime import date

from capacity_reporter.text import counted, disks_of_class, human_bytes, some_of
from capacity_reporter.views.forecast.image_sums import OLD
from capacity_reporter.views.forecast.rows import DiskOrder, DisksRow, GrowthRow, LeftOut, Purchase
from capacity_reporter.views.forecast.trend import Pace

_PACES = {
    Pace.GIVEN.value: "as given",
    Pace.ROUGH.value: "from only {:,} captures",
    Pace.STEADY.value: "steady over {:,} captures",
    Pace.UNEVEN.value: "uneven over {:,} captures",
    Pace.SPEEDING_UP.value: "and speeding up over {:,} captures",
}
HOW_TO_GET_DATES = (
    "For dates, give --from a directory of captures from two days or more, or --growth with what "
    "is written in a month, as in --growth 5T. `capacity-reporter capture --output DIRECTORY` "
    "takes a capture, and `capacity-reporter monitor` takes one every day."
)
ENFORCED_BY = (
    "To enforce a ratio, set max_over_subscription_ratio to it in each backend on those disks, and "
    "enable VirtualUsageFilter. Cinder's own CapacityFilter lets every pool promise the shared "
    "disks anew, and neither filter stops Nova or Glance from creating images."
)


def span_text(days: int) -> str:
    if days < 60:
        return f"{days} day{'s' * (days != 1)}"
    return f"{days / 30.44:.0f} months" if days < 730 else f"{days / 365.25:.1f} years"


def when(row: GrowthRow, likely: date, earliest: date | None, latest: date | None) -> str:
    """`on 2027-03-01, in 4 months (between ...)`."""
    text = f"on {likely}, in {span_text((likely - row.counted_at.date()).days)}"
    if earliest and latest:
        return f"{text} (between {earliest} and {latest})"
    return f"{text} (from {earliest}, or perhaps never)" if earliest else text


def is_past(row: GrowthRow, day: date | None) -> bool:
    return day == row.counted_at.date()


def growth(row: GrowthRow) -> str:
    if row.growth_bytes_a_month is None or row.pace is None:
        return f"Unknown, as {row.why_no_date}."
    pace = _PACES[row.pace].format(row.capture_count)
    text = f"{human_bytes(row.growth_bytes_a_month)} a month, {pace}."
    if row.deleted_bytes:
        text += f" One delete of {human_bytes(row.deleted_bytes)} is left out."
    return text


def nearfull(row: GrowthRow) -> str:
    if is_past(row, row.nearfull_date):
        return "Nearly full already."
    room = f"{human_bytes(row.nearfull_bytes - row.used_bytes)} more"
    if not row.nearfull_date:
        earliest = f" At the earliest it is {row.nearfull_earliest}." * bool(row.nearfull_earliest)
        return f"Nearly full after {room}. There is no date, as {row.why_no_date}.{earliest}"
    dates = row.nearfull_date, row.nearfull_earliest, row.nearfull_latest
    return f"Nearly full {when(row, *dates)}, after {room}."


def recovery(row: DisksRow) -> str | None:
    if not row.worst_loss or row.unrecoverable_bytes is None:
        return None
    loss = f"the loss of {row.worst_loss}" + " (an estimate)" * (row.remapped_by == "estimate")
    if is_past(row, row.unrecoverable_date):
        excess = human_bytes(row.used_bytes - row.unrecoverable_bytes)
        return f"Already too full to recover from {loss}, by {excess}."
    room = f"after {human_bytes(row.unrecoverable_bytes - row.used_bytes)} more"
    if not row.unrecoverable_date:
        return f"Too full to recover from {loss} {room}."
    dates = row.unrecoverable_date, row.unrecoverable_earliest, row.unrecoverable_latest
    return f"Too full to recover from {loss} {when(row, *dates)}, {room}."


def purchase(row: DisksRow) -> Iterator[str]:
    months = counted(row.months, "month")
    if bought := row.purchase:
        yield f"{order(bought)}, {f'to last {months}' if row.pace else 'for the data of today'}."
        yield where(bought, row.hosts_to_add if row.pace else row.hosts_needed_today)
        if bought.fullest_osd_use_after_loss:
            yield (
                f"The fullest OSD is then {bought.fullest_osd_use:.0%} full, and "
                f"{bought.fullest_osd_use_after_loss:.0%} after the loss of {bought.worst_loss}."
            )
    elif row.hosts_to_add == 0:
        yield f"No new disk is needed for {months}."
    elif row.pace:
        yield f"Unknown, as {row.why_no_hosts}."
    if row.pace and row.hosts_needed_today:
        yield "Today's data alone needs more disks already."


def order(bought: Purchase) -> str:
    """`Add 12 SSDs of 3.8 TB`, in the decimal units in which disks are sold."""

    def one(each: DiskOrder) -> str:
        kind = disks_of_class(each.device_class)
        size, unit = (
            (each.size_bytes / 1e12, "TB")
            if each.size_bytes >= 1e12
            else (each.size_bytes / 1e9, "GB")
        )
        return f"{each.count:,} {kind.removesuffix('s' * (each.count == 1))} of {size:.3g} {unit}"

    return f"Add {' and '.join(map(one, bought.disks))}"


def where(bought: Purchase, hosts_instead: int | None) -> str:
    if count := bought.new_host_count:
        each = math.ceil(sum(disks.count for disks in bought.disks) / count)
        return f"They need {counted(count, 'new host')}{f', with {each:,} each' * (count > 1)}."
    bays = some_of([f"{count} in {host}" for host, count in bought.by_host.items()])
    instead = f" If not, it takes {counted(hosts_instead or 0, 'new host')}." * bool(hosts_instead)
    return f"They fit in today's hosts if those have the free bays: {bays}.{instead}"


def limit_text(ratio: float) -> str:
    """Rounded down, since it is a limit."""
    return f"{math.floor(ratio * 100 + 1e-9) / 100:.2f}x"


def safe_ratio(row: DisksRow) -> Iterator[str]:
    """The answer, and then its working."""
    if row.safe_ratio is None or not (working := row.safe_ratio_working):
        yield f"Unknown, as {row.why_no_safe_ratio}."
        return
    low, high = row.safe_ratio_low or 0, row.safe_ratio_high or 0
    spread = f": the low end of a range up to {high:.2f}x" * (high - low >= 0.01)
    yield f"{limit_text(low)}, an estimate{spread}. Today's ratio is {working.ratio_now:.2f}x."
    loss = f"after the loss of {working.loss}" if working.loss else "(no loss would be backfilled)"
    source = "as --fill says"
    if working.old_image_count is not None:
        source = f"as the {working.old_image_count:,} images over {OLD.days} days old are"
    yield (
        f"Images can hold {human_bytes(working.data_bytes)} with no OSD nearly full {loss}. If "
        f"they are {working.fill:.0%} written, {source}, that is "
        f"{human_bytes(working.data_bytes / working.fill)} provisioned, on a usable capacity of "
        f"{human_bytes(working.capacity_bytes)}, or {limit_text(row.safe_ratio)}."
    )
    if low < 1:
        yield "Cinder takes no ratio below 1, so only quotas can keep to this one."


def largest_project(row: DisksRow) -> str | None:
    if not (project := row.largest_project) or project.fullest_osd_use is None:
        return None
    text = (
        f"If the largest project, {project.name}, fills all of its "
        f"{human_bytes(project.provisioned_bytes)}, the fullest OSD would be "
        f"{project.fullest_osd_use:.0%} full"
    )
    if (after := project.fullest_osd_use_after_loss) is not None:
        text += f", and {after:.0%} after the loss of {row.worst_loss}"
    return f"{text}."


def grown_most(row: DisksRow) -> str | None:
    if not (grown := [each for each in row.projects if each.written_bytes > 0]):
        return None
    each = (
        f"{p.name} {human_bytes(p.written_bytes)} ({human_bytes(p.provisioned_bytes)} provisioned)"
        for p in grown
    )
    what = "More written" if row.projects_are_compared else "Written to images created"
    return f"{what} since {row.projects_since}: {', '.join(each)}."


def track_record(row: DisksRow) -> str | None:
    if not (said := row.track_record):
        return None
    return (
        f"On {said.said_on} it would have said {human_bytes(said.likely_bytes)} for today, and "
        f"{human_bytes(said.at_most_bytes)} at most. It is {human_bytes(row.used_bytes)}."
    )


def promised(row: DisksRow) -> str | None:
    if not (quotas := row.promised_by_quotas):
        return None
    whose = "The quotas that are set" if quotas.unlimited_projects else "The projects' quotas"
    text = f"{whose} allow {human_bytes(quotas.unspent_bytes)} more to be provisioned"
    if quotas.room_bytes is not None:
        room = human_bytes(quotas.room_bytes) if quotas.room_bytes > 0 else "nothing"
        text += f", and the safe ratio {room} more"
    unlimited = f" These projects have no limit: {some_of(quotas.unlimited_projects)}."
    return f"{text}.{unlimited * bool(quotas.unlimited_projects)}"


def on_left_out(captures: Sequence[LeftOut]) -> Iterator[str]:
    for why in dict.fromkeys(each.why for each in captures):
        times = [f"{each.taken_at:%Y-%m-%d %H:%M}" for each in captures if each.why == why]
        which = "the capture" if len(times) == 1 else "each capture"
        yield f"The trend leaves out {which} of {some_of(times)}, as {why}."
