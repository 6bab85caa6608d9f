"""A described cluster, and its earlier days."""

import functools
from dataclasses import replace
from datetime import timedelta

from capacity_reporter.model.osd_use import pack_use, unpack_use
from tools.generated_crush import PoolOn, survey_on
from tools.generated_maps import FSID

GIB = 2**30


@functools.cache
def cluster(fill=0.4, hosts=5, osds=2, provisioned=2.0, **more):
    pool = PoolOn(fill=fill, provisioned=provisioned, more=more)
    return survey_on([[[4] * osds] * hosts], pool)


def earlier(survey, days, less_bytes, fsid=FSID):
    """The same cluster that long before, with less in its pool."""
    layout = survey.reports[FSID].layout
    [pool] = layout.pools
    stored = round(pool.stored_bytes - less_bytes)
    part = stored / pool.stored_bytes
    pool = replace(pool, stored_bytes=stored, quota_used_bytes=stored, raw_used_bytes=3 * stored)
    use = {
        n: u._replace(used_bytes=round(u.used_bytes * part))
        for n, u in unpack_use(layout.osd_use).items()
    }
    layout = replace(layout, pools=(pool,), osd_use=pack_use(use), fsid=fsid)
    return replace(
        survey,
        taken_at=survey.taken_at - timedelta(days=days),
        reports={fsid: replace(survey.reports[FSID], layout=layout)},
        topologies={fsid: survey.topologies[FSID]},
        mappings={fsid: survey.mappings[FSID]},
    )


def daily(survey, days=10, a_day=20 * GIB):
    return [earlier(survey, day, day * a_day) for day in range(days, -1, -1)]
