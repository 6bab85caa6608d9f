"""The steps that empty the disks: free, move, and only then buy. Each goes on from the last."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from capacity_reporter.model.census import PoolKey
from capacity_reporter.survey.value import Addresses
from capacity_reporter.survey.written import densities
from capacity_reporter.text import counted, human_bytes, pools_named, some_of
from capacity_reporter.usage.fill import Fill
from capacity_reporter.views.forecast import words
from capacity_reporter.views.forecast.cluster import Outlook
from capacity_reporter.views.forecast.purchase import Buyer
from capacity_reporter.views.forecast.rows import Purchase
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance import surveyed as rebalance
from capacity_reporter.views.rebalance.asked import flags_of
from capacity_reporter.views.rebalance.facts import Limits
from capacity_reporter.views.rebalance.other_types import ways_off
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.reclaim.commands import DEFERMENT
from capacity_reporter.views.reclaim.freed import Gain
from capacity_reporter.views.verdict.concerns import NEAR, SOON
from capacity_reporter.views.verdict.rows import Action, DisksThen

# Of an OSD. A step that changes less is not worth taking.
_LEAST_CHANGE = 0.005
# Of an OSD: how much fuller than foretold the moves may leave it.
_MISS = 0.01
_MOST_PLANS = 3
_MOST_ADDITIONS_IN_A_COMMAND = 12


class Steps:
    def __init__(
        self,
        studies: Studies,
        outlooks: Sequence[Outlook],
        crowded: Sequence[Outlook],
        gains: Mapping[PoolKey, Gain] | None,
    ) -> None:
        """`crowded` are those that need room now, or soon."""
        self._studies, self._survey, self._gains = studies, studies.survey, gains
        self._outlooks, self._crowded = outlooks, crowded
        self._addresses = self._survey.addresses or Addresses({})
        # What the steps so far have taken out of each pool. It is negative for a destination.
        self._freed: Counter[PoolKey] = Counter()
        # The names of the disks that a purchase gives a new host, by fsid.
        self.with_new_hosts: set[tuple[str, str]] = set()

    def actions(self) -> Iterator[Action]:
        if self._crowded and self._gains is None:
            yield Action(
                "read",
                "Find out what can be freed or moved, before you buy.",
                "That takes an admin's login to OpenStack.",
                self._addresses.our_command("report", "--os-cloud=NAME"),
            )
        elif self._crowded:
            yield from filter(None, (self._free(), self._move()))
        yield from filter(None, map(self._buy, self._outlooks))

    def _free(self) -> Action | None:
        by_pool, density = self._gains or {}, densities(self._survey)
        keys = [key for outlook in self._crowded for key in outlook.disks.keys]
        own = {key: by_pool[key] for key in keys if key in by_pool}
        freed = {
            k: round((g.unused_bytes + g.waiting_bytes) * density.get(k, 1)) for k, g in own.items()
        }
        if not (after := self._after(freed)):
            return None
        pools = [f"--pool={self._survey.pool_names[key]}" for key, size in freed.items() if size]
        waits = any(gain.waiting_bytes for gain in own.values())
        return Action(
            "free",
            f"Free about {human_bytes(sum(freed.values()))} that nothing uses"
            f"{', or that waits in the trash' * waits}.",
            "Run the commands that this one lists, with those that give up the undo. Without "
            f"them the trash keeps the space for {DEFERMENT}.",
            self._addresses.our_command("reclaim", "--unused", *pools),
            after,
        )

    def _move(self) -> Action | None:
        if not self._survey.has(rebalance.NEEDED) or not (target := self._target()):
            return None
        keys = {key for outlook in self._crowded for key in outlook.disks.keys}
        retypes = ways_off(self._survey, keys)
        for _ in range(_MOST_PLANS):
            limits = Limits(is_live=bool(self._survey.compute), retypes=retypes, target_use=target)
            plan = rebalance.plan_of(self._studies, limits, freed=self._freed)
            if not plan.unrecoverable_pools:
                return self._of_plan(plan, target)
            # The other disks cannot take that much.
            target = _percent_above((target + max(map(self._use, self._crowded))) / 2)
        return None

    def _of_plan(self, plan: Plan, target: float) -> Action | None:
        keys = self._survey.pool_keys
        moved = {keys[p.fsid, p.name]: -p.moved_in_bytes for p in plan.pools if p.moved_in_bytes}
        before = {id(outlook): self._use(outlook) for outlook in self._crowded}
        if not (after := self._after(moved)):
            return None
        # A target that cannot be met would end the command in an error.
        lowered = (use for o in self._crowded if (use := self._use(o)) < before[id(o)])
        target = max(target, _percent_above(min(lowered, default=0) + _MISS))
        retypes = {m.volume_type or "": m.new_volume_type for m in plan.moves if m.new_volume_type}
        live_count = sum(bool(move.server_id) for move in plan.moves)
        limits = Limits(is_live=bool(live_count), retypes=retypes, target_use=target)
        changes = some_of([f"{old} to {new}" for old, new in retypes.items()])
        detail = (
            "The command shows the plan, and asks first."
            + f" Volumes that move while their servers run: {live_count:,}." * bool(live_count)
            + f" Users will see the type change from {changes}." * bool(retypes)
            + " It needs the cinder.conf of each backend." * (not plan.complete)
        )
        return Action(
            "move",
            f"Move {counted(len(plan.moves), 'volume')} to disks that have room.",
            detail,
            self._addresses.our_command("rebalance", *flags_of(limits), "--apply"),
            after,
        )

    def _target(self) -> float | None:
        """As low as the crowded disks need, but not so low that any other would be emptied."""
        others = [o for o in self._outlooks if all(o is not each for each in self._crowded)]
        if not others:
            return None
        wanted = math.floor(100 * min(map(_easy_use, self._crowded)) - 1) / 100
        target = max(wanted, *(_percent_above(self._use(outlook)) for outlook in others))
        return target if target < max(map(self._use, self._crowded)) else None

    def _buy(self, outlook: Outlook) -> Action | None:
        row, study = outlook.row, self._studies.of(outlook.row.fsid)
        changes = Counter({k[1]: -size for k, size in self._freed.items() if k[0] == row.fsid})
        purchase, hosts = row.purchase, row.hosts_to_add or row.hosts_needed_today
        is_crowded = any(outlook is each for each in self._crowded)
        if study and any(changes[id_] for id_ in outlook.disks.weights):
            changes.update({id_: round(size) for id_, size in outlook.written.items()})
            loss = outlook.headroom.loss
            buyer = Buyer(study, outlook.disks, changes, loss and loss[0])
            purchase, hosts = buyer.purchase(), len(buyer.hosts.like or ())
        if not purchase:
            if not is_crowded or self._use(outlook) <= _easy_use(outlook):
                return None
            command = self._addresses.our_command("forecast", "--growth=SIZE_A_MONTH")
            detail = f"With what is written in a month, this says how many.{self._to_ask(outlook)}"
            return Action("buy", f"Plan more disks for {outlook.disks.title}.", detail, command)
        if purchase.new_host_count:
            self.with_new_hosts.add((row.fsid, row.name))
        flag = "--add-host" if purchase.new_host_count else "--add-osd"
        added = [f"{flag}={name}" for name in purchase.add_like]
        is_short = len(added) <= _MOST_ADDITIONS_IN_A_COMMAND
        lasts = f" That lasts {counted(row.months, 'month')}." * bool(outlook.written)
        return Action(
            "buy",
            f"{words.order(purchase)} for {pools_named(row.pools)}.",
            f"{words.where(purchase, hosts)}{lasts}{self._to_ask(outlook)}",
            self._addresses.our_command(*("what-if", *added) if is_short else ("forecast",)),
            (_then(outlook, self._use_with(outlook, purchase)),),
        )

    def _use_with(self, outlook: Outlook, purchase: Purchase) -> float:
        """With the new disks and today's data. The purchase's own figure has the growth too."""
        grown = self._fill(outlook).after({i: round(n) for i, n in outlook.written.items()})
        then = grown.fullest_osd_use(outlook.disks.largest)
        return purchase.fullest_osd_use * self._use(outlook) / then if then else 0

    def _to_ask(self, outlook: Outlook) -> str:
        size = sum((self._gains or {}).get(key, Gain()).ask_bytes for key in outlook.disks.keys)
        text = f" First ask the owners about the {human_bytes(size)} that `reclaim` lists."
        return text * bool(size)

    def _after(self, freed: Mapping[PoolKey, int]) -> tuple[DisksThen, ...]:
        """Take a step, unless it changes too little, and give the disks that it has changed."""
        before = list(map(self._use, self._outlooks))
        self._freed.update(freed)
        after = tuple(
            _then(outlook, self._use(outlook))
            for outlook, use in zip(self._outlooks, before, strict=True)
            if abs(self._use(outlook) - use) >= _LEAST_CHANGE
        )
        if not after:
            self._freed.subtract(freed)
        return after

    def _fill(self, outlook: Outlook) -> Fill:
        own = {key[1]: -size for key, size in self._freed.items() if key[0] == outlook.row.fsid}
        return Fill(outlook.disks.layout).after(own)

    def _use(self, outlook: Outlook) -> float:
        return self._fill(outlook).fullest_osd_use(outlook.disks.largest) or 0


def _easy_use(outlook: Outlook) -> float:
    """How full the disks may be for their room to be no concern."""
    disks, fill = outlook.disks, Fill(outlook.disks.layout)
    growth = max(0, outlook.trend.fastest.grown(SOON.days)) if outlook.trend else 0
    room = min(outlook.headroom.size_bytes, disks.room(outlook.mix)) - growth
    changes = {id_: round(size) for id_, size in disks.as_written(outlook.mix, room).items()}
    use = fill.after(changes).fullest_osd_use(disks.largest) or 0
    return min(use, disks.layout.nearfull_ratio - NEAR)


def _then(outlook: Outlook, use: float) -> DisksThen:
    row, title = outlook.row, outlook.disks.title
    return DisksThen(name=row.name, fsid=row.fsid, title=title, fullest_osd_use=use)


def _percent_above(use: float) -> float:
    return math.floor(100 * use + 1) / 100
