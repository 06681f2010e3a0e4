import re
from pathlib import Path

import pytest

from scripts import make_settings_doc

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_settings_reference_is_current():
    assert make_settings_doc.PATH.read_text() == make_settings_doc.render(), "run: python -m scripts.make_settings_doc"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/**/*.md") if str(page.relative_to(ROOT)) not in readme] == []


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/contributing/architecture.md"])
def test_the_source_paths_that_contributors_are_sent_to_exist(page):
    tops = "rabbet|provisioner|extender|webhook|certs|tests|testkit|scripts|docs|deploy"
    paths = re.findall(rf"`((?:{tops})/[\w./-]*)`", (ROOT / page).read_text())

    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
