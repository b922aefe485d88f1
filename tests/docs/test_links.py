"""Whatever the manual or the code points at exists."""

import re
import tomllib

import pytest

from tests.docs.pages import PAGES, ROOT, anchors, links


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_path_in_the_manual_exists(page):
    text = page.read_text("utf-8")
    paths = re.findall(r"(?<![\w/.])(?:fxbt|tests|examples|benchmarks)/[\w/]*(?:\.\w+)?", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert set(pages) <= {path for path, _ in links(readme)}


def test_every_page_that_the_code_names_exists():
    suffixes = (".py", ".toml", ".html", ".h", ".cu", ".cpp")
    named = [
        (source.name, page)
        for source in (ROOT / "fxbt").rglob("*")
        if source.suffix in suffixes
        for page in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8"))
    ]
    assert named
    assert [(source, page) for source, page in named if not (ROOT / page).is_file()] == []


def test_the_architecture_page_has_the_layers_that_are_enforced():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    enforced = project["tool"]["importlinter"]["contracts"][0]["layers"]
    rows = re.findall(
        r"(?m)^\| \d+ \| (.+?) \|", (ROOT / "docs/architecture.md").read_text("utf-8")
    )
    assert [row.replace("`", "").replace(",", " |") for row in rows] == enforced
