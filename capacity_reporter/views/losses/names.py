"""Finding the cluster that has each OSD, host and pool that a change names."""

import difflib
from collections.abc import Callable, Collection, Mapping

from capacity_reporter.exception import ConfigurationError
from capacity_reporter.survey.value import Survey
from capacity_reporter.views.losses.by_rules import Changes, names_in


def by_cluster(asked: Changes, survey: Survey) -> dict[str, Changes]:
    """By fsid. Raises `ConfigurationError` for a name that no cluster has, or that several have."""
    items = {fsid: names_in(survey.topologies[fsid]) for fsid in survey.reports}
    pools = {fsid: report.layout.pools_by_name for fsid, report in survey.reports.items()}
    item_in = _finder("OSD, host or rack", items, "`ceph osd tree`")
    pool_in = _finder("pool", pools, "`ceph osd pool ls`")

    def sizes(by_name: Mapping[str, int], fsid: str) -> dict[str, int]:
        return {name: size for name, size in by_name.items() if pool_in(name) == fsid}

    return {
        fsid: Changes(
            tuple(name for name in asked.without if item_in(name) == fsid),
            tuple(name for name in asked.add_like if item_in(name) == fsid),
            *(sizes(by_name, fsid) for by_name in (asked.grow, asked.quota, asked.write)),
        )
        for fsid in survey.reports
    }


def additions(survey: Survey, hosts: Collection[str], osds: Collection[str]) -> tuple[str, ...]:
    """The names for `Changes.add_like`, once each is known to be of its kind."""
    topologies = {fsid: survey.topologies[fsid] for fsid in survey.reports}
    known_hosts = {
        fsid: [b.name for b in topology.buckets.values() if b.type == "host" and "~" not in b.name]
        for fsid, topology in topologies.items()
    }
    known_osds = {fsid: [*map(each.name_of, each.osds)] for fsid, each in topologies.items()}
    for noun, known, names in (("host", known_hosts, hosts), ("OSD", known_osds, osds)):
        for name in names:
            _finder(noun, known, "`ceph osd tree`")(name)
    return (*hosts, *osds)


def _finder(noun: str, known: Mapping[str, Collection[str]], listing: str) -> Callable[[str], str]:
    """Gives a function from a name to the fsid of the one cluster that has it."""

    def find(name: str) -> str:
        having = [fsid for fsid, names in known.items() if name in names]
        if len(having) > 1:
            raise ConfigurationError(f"several clusters have {name}; choose one with --ceph-conf")
        if not having:
            every = [each for names in known.values() for each in names]
            close = difflib.get_close_matches(name, every) or difflib.get_close_matches(
                f"osd.{name}", every, 1, 1
            )
            example = f", such as {close[0]}" if close else ""
            raise ConfigurationError(f"no {noun} is named {name}; give one from {listing}{example}")
        return having[0]

    return find
