"""Which type a volume could be given to get it off its disks."""

from collections import Counter
from collections.abc import Set

from capacity_reporter.model.census import PoolKey
from capacity_reporter.survey.value import Survey


def ways_off(survey: Survey, pools: Set[PoolKey]) -> dict[str, str]:
    """For each type that only those pools take, the most used type that only others take."""
    if not survey.type_rules:
        return {}
    crowded = {(key[0], survey.pool_names[key]) for key in pools}
    is_there = {
        name: {pool in crowded for pool in own} for name, own in survey.pools_by_type.items()
    }
    counts = Counter(volume.volume_type for volume in survey.need(survey.volumes))
    types = survey.type_rules.types
    # Anyone may use it, and a retype to it has been tested.
    usable = (
        name
        for name, where in is_there.items()
        if where == {False} and name in types
        if types[name].project_ids is None and not types[name].is_encrypted
    )
    if not (new := max(usable, key=counts.__getitem__, default=None)):
        return {}
    return {old: new for old, where in is_there.items() if where == {True} and counts[old]}
