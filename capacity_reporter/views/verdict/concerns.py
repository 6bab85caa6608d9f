"""What is wrong with a set of disks or a pool, and how urgent each of those is."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from typing import NamedTuple

from capacity_reporter.model.layout import Layout
from capacity_reporter.text import pools_named, sentence
from capacity_reporter.views.forecast import words
from capacity_reporter.views.forecast.cluster import Outlook
from capacity_reporter.views.forecast.rows import QuotaRow
from capacity_reporter.views.losses.aftermath import Outcome
from capacity_reporter.views.losses.words import Fate
from capacity_reporter.views.verdict.rows import Action, Urgency

# About as long as it takes to buy hosts.
SOON = timedelta(days=90)
# With no history, this near to the nearfull ratio counts as soon.
NEAR = 0.05
_STALE = timedelta(days=7)


class Concern(NamedTuple):
    urgency: Urgency
    headline: str
    action: Action | None = None
    # Whether it passes once the disks hold less, or there are more of them.
    needs_room: bool = False
    needs_a_host: bool = False


def of_age(taken_at: datetime, now: datetime) -> Iterator[Concern]:
    if now - taken_at > _STALE:
        age = f"The last capture is {words.span_text((now - taken_at).days)} old"
        detail = f"{age}, and all that follows is as of then."
        action = Action("read", "Read the cloud again.", detail, "capacity-reporter report")
        yield Concern(Urgency.SOON, f"{age}, so how the disks stand today is unknown.", action)


def of_pools(layout: Layout, quotas: Sequence[QuotaRow], today: date) -> Iterator[Concern]:
    if full := [pool.name for pool in layout.pools if pool.full and pool.may_hold_images]:
        detail = "`scan` says whether it is the disks or a quota."
        action = Action("read", "Find out what is full.", detail, "capacity-reporter scan")
        yield Concern(Urgency.NOW, f"Ceph has stopped writes to {pools_named(full)}.", action)
    for urgency, within, state in (
        (Urgency.NOW, timedelta(0), "is nearly used up"),
        (Urgency.SOON, SOON, f"may be nearly used up within {SOON.days} days"),
    ):
        firsts = ((q.name, q.nearfull_date if not within else _first(q)) for q in quotas)
        if names := [name for name, day in firsts if day and day - today <= within]:
            action = Action(
                "quota", f"Raise the quota of {pools_named(names)} if the disks have room."
            )
            yield Concern(urgency, f"The quota of {pools_named(names)} {state}.", action)
            return


def _first(quota: QuotaRow) -> date | None:
    return quota.nearfull_earliest or quota.nearfull_date


def of_disks(outlook: Outlook, losses: Sequence[Fate], today: date) -> Iterator[Concern]:
    if found := _of_room(outlook, today):
        yield Concern(*found, needs_room=True)
    yield from filter(None, (_of_loss(outlook, loss) for loss in losses))
    row, title = outlook.row, outlook.disks.title
    if (working := row.safe_ratio_working) and 0 < (row.safe_ratio_low or 0) < working.ratio_now:
        detail = (
            f"They are promised {working.ratio_now:.2f} times over, and about "
            f"{words.limit_text(row.safe_ratio_low or 0)} is safe."
        )
        action = Action("ratio", f"Provision no more on {title}.", detail)
        yield Concern(Urgency.SOON, f"More is provisioned on {title} than is safe.", action)


def _of_room(outlook: Outlook, today: date) -> tuple[Urgency, str] | None:
    row, nearfull_ratio = outlook.row, outlook.disks.layout.nearfull_ratio
    use, title = row.fullest_osd_use or 0, sentence(outlook.disks.title)
    stuck = f"too full to recover from the loss of {_in_plain_words(row.worst_loss or '')}"
    if words.is_past(row, row.unrecoverable_date):
        return Urgency.NOW, f"{title} are {use:.0%} full, which is {stuck}."
    if words.is_past(row, row.nearfull_date):
        return Urgency.NOW, f"{title} are nearly full, at {use:.0%}."
    limits = (
        (row.unrecoverable_earliest or row.unrecoverable_date, row.unrecoverable_date, stuck),
        (row.nearfull_earliest or row.nearfull_date, row.nearfull_date, "nearly full"),
    )
    earliest, likely, state = min(limits, key=lambda limit: limit[0] or date.max)
    if likely and likely <= today:
        return Urgency.NOW, f"{title} were {use:.0%} full, and are likely to be {state} by now."
    if earliest and earliest - today <= SOON:
        left = words.span_text(max(0, (earliest - today).days))
        return Urgency.SOON, f"{title} are {use:.0%} full, and in {left} may be {state}."
    if use >= nearfull_ratio - NEAR:
        return Urgency.SOON, f"{title} are {use:.0%} full. Ceph warns at {nearfull_ratio:.0%}."
    return None


def _of_loss(outlook: Outlook, loss: Fate) -> Concern | None:
    pools, lost = pools_named(loss.pools), f"The loss of {_in_plain_words(loss.lost)}"
    match loss.outcome:
        case Outcome.DATA_LOST:
            remedy = f"Give {pools} more copies, or a CRUSH rule that keeps them further apart."
            return Concern(
                Urgency.NOW, f"{lost} would destroy data in {pools}.", Action("protect", remedy)
            )
        case Outcome.IO_STOPS:
            remedy = f"Give {pools} more copies than min_size, in more failure domains."
            return Concern(
                Urgency.SOON, f"{lost} would stop I/O in {pools}.", Action("domain", remedy)
            )
        case Outcome.STAYS_SHORT:
            detail = f"Without {loss.lost}, Ceph has nowhere to make their copies again."
            action = Action("domain", f"Add a failure domain for {outlook.disks.title}.", detail)
            headline = f"{lost} would leave {pools} short of a copy."
            return Concern(
                Urgency.SOON, headline, action, needs_a_host=loss.lost.startswith("host")
            )
        case Outcome.TOO_FULL:
            return Concern(Urgency.NOW, f"{lost} would overfill {outlook.disks.title}.", None, True)
        case Outcome.UNKNOWN:
            return Concern(Urgency.SOON, f"{lost} is one that {pools} may not recover from.")
    return None


def _in_plain_words(loss: str) -> str:
    return f"one disk ({loss})" if loss.startswith("osd.") else loss
