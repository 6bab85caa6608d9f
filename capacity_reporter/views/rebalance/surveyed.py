"""From a survey to the facts of a plan."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from capacity_reporter.model.census import Place, PoolKey
from capacity_reporter.settings import Settings
from capacity_reporter.survey.gaps import problems_of
from capacity_reporter.survey.owners import VolumeImages, check_template
from capacity_reporter.survey.value import Part, Survey
from capacity_reporter.survey.written import densities
from capacity_reporter.views.losses.what_if import Studies
from capacity_reporter.views.rebalance.asked import understood
from capacity_reporter.views.rebalance.facts import Facts, Limits
from capacity_reporter.views.rebalance.plan import Plan
from capacity_reporter.views.rebalance.planner import make_plan

NEEDED = frozenset(
    {Part.IMAGES, Part.DESCRIPTIONS, Part.VOLUMES, Part.VOLUME_SNAPSHOTS, Part.BACKENDS}
)
PARTS = NEEDED | {Part.PROJECT_NAMES, Part.MAPPINGS}


def parts_for(includes_attached: bool, has_retypes: bool) -> frozenset[Part]:
    wanted = {Part.COMPUTE: includes_attached, Part.TYPE_RULES: has_retypes}
    return PARTS | {part for part, is_wanted in wanted.items() if is_wanted}


def plan_of(
    studies: Studies,
    limits: Limits,
    is_applied: bool = False,
    freed: Mapping[PoolKey, int] | None = None,
) -> Plan:
    survey = studies.survey
    survey.need(survey.descriptions)
    survey.need(survey.volume_snapshots)
    facts = replace(
        facts_of(survey, is_applied), recovery=studies.recovery, densities=densities(survey)
    )
    limits = understood(limits, facts.catalog, facts.volumes)
    if limits.retypes:
        survey.need(survey.type_rules)
    # So that a capture, which has it all, gives the same plan as the cloud.
    is_nova_asked = limits.includes_attached or limits.is_live
    plan = make_plan(facts if is_nova_asked else replace(facts, compute=None), limits, freed)
    # The plan itself says so if it depends on placement groups that were not read.
    unread = problems_of(survey, parts_for(is_nova_asked, bool(limits.retypes)) - {Part.MAPPINGS})
    return replace(plan, complete=plan.complete and not unread, problems=(*unread, *plan.problems))


def facts_of(survey: Survey, is_applied: bool) -> Facts:
    """Gather from a survey what the planner needs, with each volume matched to its images.

    Without descriptions and snapshots, the facts serve only the check before a move.
    """
    configuration, backends = survey.configuration, survey.need(survey.backends)
    volumes, all_images = survey.need(survey.volumes), survey.need(survey.images)
    check_template(survey)
    named = VolumeImages(all_images, configuration.name_template)
    images = {volume.id: named.of(volume) for volume in volumes}
    snapshots = defaultdict(list)
    for snapshot in survey.volume_snapshots or ():
        snapshots[snapshot.volume_id].append(snapshot)
    return Facts(
        survey.reports,
        backends.catalog,
        volumes,
        images,
        snapshotted=frozenset(snapshots),
        data_pools={
            (pool.fsid, report.layout.pools_by_id[pool.id].name): pool.data_pool
            for pool in backends.pools
            if pool.data_pool and (report := survey.reports.get(pool.fsid))
            if pool.id in report.layout.pools_by_id
        },
        settings=Settings(
            count_trash=configuration.count_trash,
            ratio_offsets=configuration.ratio_offsets,
            avoid_backends=configuration.avoid_backends,
        ),
        descriptions=survey.descriptions or {},
        parents=_parents(survey),
        trashed_sources=[
            trashed
            for volume in volumes
            for trashed in named.of(volume, Place.TRASH)
            if any(image.pool_key != trashed.pool_key for image in images[volume.id])
        ],
        pool_options={(pool.fsid, pool.id): pool.options for pool in backends.pools},
        configuration=configuration,
        is_applied=is_applied,
        storage_protocols=backends.storage_protocols,
        compute=survey.compute,
        type_rules=survey.type_rules,
        snapshots=dict(snapshots),
        project_names=survey.project_names or {},
    )


def _parents(survey: Survey) -> frozenset[tuple[str, int, str, int]] | None:
    if survey.descriptions is None or len(survey.descriptions) < len(survey.images or ()):
        return None
    return frozenset(
        (image.fsid, parent.pool_id, parent.image_id, parent.snapshot_id)
        for image, found in survey.descriptions.items()
        if found and (parent := found.parent)
    )
