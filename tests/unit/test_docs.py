import re
from pathlib import Path

PAGES = [Path("README.md"), *Path("docs").glob("*.md")]


def test_the_architecture_page_lists_every_module():
    table = Path("docs/architecture.md").read_text().split("## Modules")[1]
    sources = (path for top in ("capacity_reporter", "drivers") for path in Path(top).rglob("*.py"))
    assert {path.stem for path in sources} - set(re.findall(r"`(\w+)`", table)) == {"__init__"}


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page}: {path}#{anchor}")
    assert broken == []
