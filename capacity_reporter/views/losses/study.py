"""One cluster, ready to be asked about any number of changes."""

import copy
from collections.abc import Sequence

from capacity_reporter.disks.edits import osds_under, with_copies_of
from capacity_reporter.model.mapping import ClusterMapping, Crushtool, CrushtoolError
from capacity_reporter.model.report import Report
from capacity_reporter.model.topology import Topology
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.losses.aftermath import Aftermath, Amounts, Data, Disks
from capacity_reporter.views.losses.by_rules import names_in
from capacity_reporter.views.losses.estimate import Estimator
from capacity_reporter.views.losses.groups import Groups
from capacity_reporter.views.losses.remap import Remapper

_NOT_INSTALLED = (
    "crushtool is not on PATH; install the package ceph-base, which has it, or take a capture to a "
    "host that has it"
)


class Study:
    """Says what losing or adding disks does to one cluster, by `crushtool` or else by estimate."""

    def __init__(
        self,
        report: Report,
        topology: Topology,
        mapping: ClusterMapping,
        crushtool: Crushtool | None,
    ) -> None:
        self.report, self.topology, self.disks = report, topology, Disks(topology)
        self.groups = Groups(mapping, topology.rules)
        self.data = self.data_with({})
        self._names, self._crushtool = names_in(topology), crushtool
        self._estimator = Estimator(self.groups, self.disks)
        self._remapper = crushtool and Remapper(self.groups, self.disks, self.disks, crushtool)
        self._known: dict[tuple[frozenset[int], tuple[str, ...]], Aftermath] = {}
        self._grown: dict[tuple[str, ...], Disks] = {}
        # The cause and the remedy, if crushtool cannot be used.
        self.why_estimated = None if crushtool else _NOT_INSTALLED
        try:
            if self._remapper:
                self._remapper.check()
        except CrushtoolError as error:
            self._give_up(error)

    @classmethod
    def of(cls, survey: Survey, fsid: str, crushtool: Crushtool | None) -> "Study | None":
        """None if the survey lacks some of the cluster's placement groups."""
        mapping = (survey.mappings or {}).get(fsid)
        if not mapping:
            return None
        pools = map(mapping.pools.get, survey.topologies[fsid].rules)
        if not all(pool and pool.rule in mapping.crush.rules for pool in pools):
            return None
        return cls(survey.reports[fsid], survey.topologies[fsid], mapping, crushtool)

    def as_of(self, report: Report) -> "Study":
        """With other data on the same pools and disks. What was found of each loss is kept."""
        new = copy.copy(self)
        new.report = report
        new.data = new.data_with({})
        return new

    def data_with(self, written: Amounts) -> Data:
        """`written` is by pool id."""
        return Data(self.report.layout, self.topology, self.groups, written)

    def osds_of(self, names: Sequence[str], add_like: Sequence[str] = ()) -> frozenset[int]:
        """With the new ones that are put into those buckets."""
        topology = self._with(add_like).topology if add_like else self.topology
        return frozenset(osd for n in names for osd in osds_under(topology, self._names[n]))

    def estimate(self, without: Sequence[str], add_like: Sequence[str] = ()) -> Aftermath:
        after = self._estimator.after(self.osds_of(without, add_like))
        return self._estimator.with_new_disks(after, self._with(add_like)) if add_like else after

    def cost_of(self, name: str) -> int:
        """The work of asking crushtool about that loss, in copies placed."""
        lost = self.osds_of([name])
        return self._remapper.cost(lost) if self._remapper and (lost, ()) not in self._known else 0

    def after(self, without: Sequence[str] = (), add_like: Sequence[str] = ()) -> Aftermath:
        """As crushtool says if it can, and otherwise as estimated."""
        key = self.osds_of(without, add_like), tuple(add_like)
        if key not in self._known:
            after, msr = self._remapped(*key), self.groups.with_msr_rule
            if after and msr:
                after = after.with_estimates(self.estimate(without, add_like), msr)
            self._known[key] = after or self.estimate(without, add_like)
        return self._known[key]

    def _remapped(self, lost: frozenset[int], add_like: Sequence[str]) -> Aftermath | None:
        remapper = self._remapper
        if add_like and self._crushtool:
            remapper = Remapper(self.groups, self.disks, self._with(add_like), self._crushtool)
        try:
            return remapper.after(lost) if remapper else None
        except CrushtoolError as error:
            self._give_up(error)
            return None

    def _with(self, add_like: Sequence[str]) -> Disks:
        if (key := tuple(add_like)) not in self._grown:
            self._grown[key] = Disks(with_copies_of(self.topology, key))
        return self._grown[key]

    def _give_up(self, error: CrushtoolError) -> None:
        self._crushtool = self._remapper = None
        self.why_estimated = f"{error}; try again, with a crushtool as new as the cluster"
