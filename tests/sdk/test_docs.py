import re
import runpy
from pathlib import Path

import pytest

import kerbsight as ks

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_the_reference_has_every_public_name_and_the_docs_use_no_other():
    rows = re.findall(r"(?m)^\| (`.*?) \|", prose(ROOT / "docs/api.md"))
    assert {name for row in rows for name in re.findall(r"(?:^|, )`(\w+)", row)} == set(ks.__all__)
    used = {name for page in PAGES for name in re.findall(r"\bks\.(\w+)", page.read_text())}
    assert used - {"NAME", "__version__"} <= set(ks.__all__)


def test_the_table_of_faults_is_the_runtimes():
    script = runpy.run_path(str(ROOT / "docs/fault_table.py"))
    assert script["updated_page"]() == script["PAGE"].read_text(), "run python docs/fault_table.py"
