"""Three years of a private cloud, as each of its teams used it."""

from collections.abc import Callable
from dataclasses import dataclass

from tools.sandbox.aged.record import Thing
from tools.sandbox.aged.team import Team


@dataclass(frozen=True)
class Origins:
    """What the teams share, and the volumes from before there was a second backend."""

    old_debian: Thing
    debian: Thing
    ubuntu: Thing
    untyped: dict[str, Thing]


# These have Cinder's default type, which every backend takes, so a rebalance can move them.
_UNTYPED = {
    "storefront": {"product-images": 2, "sessions": 1},
    "payments": {"invoices": 1},
    "platform": {"git-repositories": 2, "wiki-data": 1, "old-wiki-data": 1},
}


def begin(teams: dict[str, Team]) -> Origins:
    """While `fast` is the only backend."""
    admin = teams["admin"]
    untyped: dict[str, Thing] = {}
    admin.days_ago = 1100
    old_debian = admin.image("debian-11", 48, visibility="public")
    admin.user.deactivate_image(admin.image("centos-7", 64, visibility="public").id)
    for name, volumes in _UNTYPED.items():
        teams[name].days_ago = 1050
        untyped |= {volume: teams[name].volume(volume, gb, None) for volume, gb in volumes.items()}
    admin.days_ago = 900
    debian = admin.image("debian-12", 56, visibility="public")
    ubuntu = admin.image("ubuntu-24.04", 72, visibility="public")
    return Origins(old_debian, debian, ubuntu, untyped)


def _fill(team: Team, *disks: tuple[Thing, int]) -> None:
    for disk, mib in disks:
        if not disk.writes:
            team.format(disk)
        team.write(disk, mib)


def storefront(team: Team, origins: Origins) -> None:
    pictures, sessions = origins.untyped["product-images"], origins.untyped["sessions"]
    team.days_ago = 880
    root = team.volume("catalog-db-root", 1, "fast", origins.debian)
    catalog = team.volume("catalog-db-data", 2, "fast")
    team.boot("catalog-db", root, catalog)
    web = team.boot("web-1", origins.debian, pictures, sessions)
    _fill(team, (root, 40), (catalog, 240), (web, 48), (pictures, 280), (sessions, 24))
    team.days_ago = 410
    team.snapshot(catalog, "catalog-before-upgrade")
    team.rewrite(catalog, 120)
    team.days_ago = 230
    trial = team.clone(catalog, "catalog-load-test")
    team.rewrite(catalog, 96)
    team.delete(trial)
    team.days_ago = 45
    logs = team.volume("web-access-logs", 3, "standard")
    _fill(team, (team.boot("web-2", origins.ubuntu, logs), 32), (logs, 96))


def payments(team: Team, origins: Origins) -> None:
    invoices = origins.untyped["invoices"]
    team.days_ago = 760
    root = team.volume("ledger-db-root", 1, "fast", origins.old_debian)
    ledger = team.volume("ledger-db-data", 2, "fast")
    journal = team.volume("ledger-db-journal", 1, "fast")
    audit = team.volume("audit-trail", 4, "archive")
    team.boot("ledger-db", root, ledger, journal, invoices, audit)
    _fill(team, (root, 32), (ledger, 160), (journal, 64), (invoices, 120), (audit, 120))
    team.days_ago = 370
    expired = team.back_up(ledger, "ledger-year-end")
    team.rewrite(ledger, 128)
    team.days_ago = 14
    weekly = team.back_up(ledger, "ledger-weekly")
    team.delete(expired)
    team.days_ago = 13
    team.rewrite(ledger, 32)
    team.back_up(ledger, "ledger-daily", after=weekly)
    team.snapshot(audit, "audit-trail-quarter-end")
    team.rewrite(audit, 16)


def analytics(team: Team, origins: Origins) -> None:
    team.days_ago = 620
    first = team.volume("warehouse-v1", 2, "fast")
    clicks = team.volume("clickstream-archive", 1, "archive")
    staging = team.volume("etl-staging", 5, "standard")
    server = team.boot("warehouse", origins.ubuntu, first, clicks, staging)
    team.write(clicks, 1024)
    _fill(team, (server, 56), (first, 400), (staging, 160))
    team.days_ago = 480
    team.detach(clicks)
    team.detach(first)
    second = team.clone(first, "warehouse-v2")
    team.delete(first)
    team.days_ago = 300
    team.delete(second)
    _fill(team, (team.attach(server, team.volume("warehouse-data", 3, "fast")), 320))
    team.days_ago = 150
    notebooks = team.volume("notebooks", 2, "standard")
    server = team.boot("jupyter", origins.ubuntu, notebooks)
    _fill(team, (server, 40), (notebooks, 64))
    team.snapshot(notebooks, "notebooks-handover")
    team.user.stop(server.id)


def build_farm(team: Team, origins: Origins) -> None:
    team.days_ago = 540
    runner_image = team.image("ci-runner", 80)
    team.image("ci-runner-previous", 64)
    seed = team.volume("build-cache-seed", 1, "fast")
    artifacts = team.volume("artifacts", 6, "standard")
    first = team.boot("runner-1", runner_image, seed, artifacts)
    _fill(team, (first, 96), (seed, 120), (artifacts, 200))
    team.days_ago = 200
    team.detach(seed)
    # Its parent stays as `.deleted`, and rightly so: this clone still reads from it.
    cache = team.attach(first, team.clone(seed, "build-cache"))
    team.delete(seed)
    team.rewrite(cache, 40)
    team.days_ago = 120
    scratch = team.volume("runner-2-scratch", 2, "standard")
    second = team.boot("runner-2", runner_image, scratch)
    team.write(scratch, 48)
    team.delete(second)
    team.days_ago = 3
    third = team.boot("runner-3", runner_image)
    team.write(third, 64)
    team.user.soft_delete(third.id)


def platform(team: Team, origins: Origins) -> None:
    git, wiki, old_wiki = (origins.untyped[name] for name in _UNTYPED["platform"])
    team.days_ago = 1000
    server = team.boot("git", origins.old_debian, git, wiki, old_wiki)
    _fill(team, (server, 40), (git, 200), (wiki, 56), (old_wiki, 88))
    team.days_ago = 690
    team.back_up(wiki, "wiki-before-move")
    team.detach(old_wiki)
    team.user.lock(server.id)
    team.days_ago = 330
    root = team.volume("monitoring-root", 1, "standard", origins.debian)
    metrics = team.volume("metrics", 4, "standard")
    server = team.boot("monitoring", root, metrics)
    _fill(team, (root, 24), (metrics, 160))
    team.days_ago = 20
    incident = team.snapshot(metrics, "metrics-incident")
    team.attach(server, team.volume("metrics-replay", 4, "standard", incident))
    team.rewrite(metrics, 48)


def research(team: Team, origins: Origins) -> None:
    team.days_ago = 270
    corpus = team.volume("training-corpus", 8, "archive")
    server = team.boot("trainer", origins.ubuntu, corpus)
    _fill(team, (server, 48), (corpus, 200))
    team.days_ago = 100
    team.shelve(server)
    team.volume("experiment-results", 2, "standard")


def end(teams: dict[str, Team], origins: Origins) -> None:
    teams["admin"].user.hide_image(origins.old_debian.id)


STORIES: dict[str, Callable[[Team, Origins], None]] = {
    "analytics": analytics,
    "build-farm": build_farm,
    "payments": payments,
    "research": research,
    "storefront": storefront,
    "platform": platform,
}
# The volumes on `fast` that are still growing, and that bring the SSDs to their fill.
GROWING = ("catalog-db-data", "warehouse-data", "product-images", "git-repositories")
