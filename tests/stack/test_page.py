"""The HTML report in a real browser. pytest's temporary directory keeps a screenshot of each."""

import random
import re
from dataclasses import replace

import pytest

from capacity_reporter.model.census import ImageRecord, Place
from capacity_reporter.model.cinder import Volume
from capacity_reporter.page.render import render
from capacity_reporter.views.audit import compare
from capacity_reporter.views.audit.rows import audit_from
from capacity_reporter.views.holdings.groups import project_rows
from capacity_reporter.views.overview import CinderFacts
from capacity_reporter.views.rebalance.plan import Figures, Move, Plan, PoolChange
from tests.support.clusters import GIB, TIB, on_hosts, overview_on, with_ratios
from tests.support.histories import cluster, daily
from tests.support.scheduling import volume_id
from tests.support.surveys import Cloud
from tools.browser import chromium

WIDTHS = {"desktop": 1280, "phone": 360}
MARKUP = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror=alert(1)>',
    "{{ 7 * 7 }} &amp; </style>",
    "bell\x07\u202e卷" + "x" * 90,
]
BROKEN_NUMBERS = """() => [...document.querySelectorAll("td.number, b.number, .tiles dd, .whole")]
    .filter(cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
    })
    .map(cell => cell.textContent)"""


def cinder_facts(names):
    """Each name is that of a project with a volume, and of a pool that lacks its image."""
    pools = {("f", number): name for number, name in enumerate(names)}
    volumes = [
        Volume(volume_id(n), volume_id(n), name, GIB, "available", f"h@{n}")
        for n, name in enumerate(names)
    ]
    images = [
        ImageRecord("f", 0, "", str(n), f"volume-{volume_id(n)}", (n + 1) * GIB, 0, Place.LISTED)
        for n in range(len(names) + 1)
    ]
    findings = compare.compare(images, volumes, {f"h@{n}": ("f", n) for _, n in pools}, "volume-%s")
    audit = audit_from(findings, pools, "volume-%s", dict.fromkeys(images, 0), 1e7, {}, ())
    changes = (
        PoolChange(name, "f", Figures(1, 1, 1, 1.2 / n), Figures(2, 1, 1, 0.8), ())
        for n, name in enumerate(names, start=1)
    )
    move = Move("v", "a", "b", 400 * GIB, GIB, GIB, "p", "", None)
    owners = Cloud()
    for name in names:
        owners.volume(512, project_id=name)
    return CinderFacts(
        project_rows(survey := owners.survey(), survey.images),
        replace(audit, busy_volume_count=1),
        Plan(
            1,
            (move,),
            (*changes, PoolChange("hung", "f", None, None, ("uncounted",))),
            (),
            (),
            (),
            None,
        ),
    )


def html_of(ratios, faults=()):
    report = with_ratios(ratios, allowed=dict.fromkeys(ratios, 2))
    # A host's name is a user's text too.
    hosts = {next(iter(ratios)): 2 * len(ratios) * TIB, "other": len(ratios) * TIB}
    overview = overview_on(on_hosts(report, hosts))
    return render(replace(overview, cinder=cinder_facts(list(ratios)), failures=faults))


def many_pools(count):
    chance = random.Random(1)
    return {f"cinder-volumes-{n}": chance.uniform(0.1, 2.1) for n in range(count)}


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    page, requested = browser.new_page(), []
    page.on("request", lambda request: requested.append(request.url))

    def show(html, width=WIDTHS["desktop"]):
        path = tmp_path / "report.html"
        path.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        top = {"x": 0, "y": 0, "width": width, "height": 4500}
        page.screenshot(path=tmp_path / "report.png", full_page=True, clip=top)
        assert requested == [path.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(BROKEN_NUMBERS) == []
        return page

    yield show
    page.close()


@pytest.mark.parametrize("count", [3, 300])
@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_it_fits_the_screen_and_lists_every_pool_highest_first(show, width, count):
    ratios = many_pools(count)
    page = show(html_of(ratios), width)
    names = page.locator(".pools bdi").all_inner_texts()
    assert names == sorted(ratios, key=ratios.get, reverse=True)
    assert max(map(len, page.locator("p, li, h3").all_inner_texts())) < 400


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
def test_the_verdict_comes_first_and_the_trend_fits_the_screen(show, width):
    history = daily(cluster(), days=30, a_day=60 * GIB)
    page = show(render(overview_on(*history, fill=0.5)), width)
    assert page.locator(".headline").bounding_box()["y"] < 250
    frame = page.locator(".trend > svg").bounding_box()
    assert frame["width"] > min(width, 992) * 0.8
    for label in page.locator(".trend text").all():
        box = label.bounding_box()
        assert frame["x"] <= box["x"] < box["x"] + box["width"] <= frame["x"] + frame["width"]
        assert (
            frame["y"]
            <= box["y"] + 2
            < box["y"] + box["height"]
            <= frame["y"] + frame["height"] + 2
        )


def test_names_stay_text(show):
    page = show(html_of(dict.fromkeys(MARKUP, 3), faults=MARKUP), WIDTHS["phone"])
    shown = {*MARKUP[:3], r"bell\x07\u202e卷" + "x" * 90}
    for table in ("pools", "projects", "rebalance", "audit"):
        assert shown <= set(page.locator(f".{table} bdi").all_inner_texts())
    assert page.inner_text(".losses bdi") == MARKUP[0]
    assert page.locator("script, img").count() == 0
    assert all(page.inner_text(".attention").count(name) == 3 for name in shown)


def test_all_that_colour_says_is_also_in_words(show):
    page = show(html_of({"high": 2.5, "low": 0.5, "unread": None}))
    page.emulate_media(forced_colors="active")
    rows = [row.split() for row in page.locator(".pools tbody tr").all_inner_texts()]
    assert rows[0][:4] == ["high", "▲", "over", "2x"]
    assert [(row[-1], "▲" in row) for row in rows] == [("2.50x", 1), ("0.50x", 0), ("-", 0)]
    assert "whose count is incomplete: hung." in page.inner_text("body")
    labels = page.locator(".amounts span").all_inner_texts()
    assert labels == ["Usable capacity", "Provisioned", "Written"]


def test_the_bars_are_as_long_as_their_figures(show):
    page = show(html_of({"high": 1.25, "low": 1.03}))

    def lengths(selector):
        return page.eval_on_selector_all(selector, "bars => bars.map(bar => bar.getBBox().width)")

    high, low = lengths(".pools rect")
    assert high / low == pytest.approx(1.25 / 1.03, 0.01)
    capacity, provisioned, written = lengths(".amounts rect")
    assert provisioned / capacity == pytest.approx(2280 / (6 * 1024 * 0.95), 0.01)
    assert written / provisioned == pytest.approx(1 / 3, 0.01)


def test_300_pools_print_on_a_few_sheets_of_paper(show, tmp_path):
    pdf = show(html_of(many_pools(300))).pdf(path=tmp_path / "report.pdf", format="A4")
    assert 3 < len(re.findall(rb"/Type /Page\b", pdf)) < 15
