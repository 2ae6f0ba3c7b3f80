"""Every link leads somewhere, and every page is led to."""

import re

import pytest

from tests.support.manual import PAGES, README, anchors, links, name_of
from tests.support.tools import ROOT

OWN_SERVER = "http://127.0.0.1:8000"
WITH_COMMENTS = ("analysis", "bundle", "cli", "deploy", "export", "inputs", "model", "service")
SOURCE_SUFFIXES = (".py", ".h", ".c", ".yaml", ".yml")


def resolved(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.resolve(), anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_each_link_names_a_file_and_a_heading_in_it(page):
    for link in set(links(page)) - {OWN_SERVER}:
        target, anchor = resolved(page, link)
        assert target.exists(), link
        assert not anchor or anchors(target).count(anchor) == 1, link


def test_the_readme_links_to_every_page():
    linked = {ROOT / link for link in links(README)}
    assert [name_of(page) for page in PAGES if page not in {*linked, README}] == []


def test_every_picture_is_shown():
    linked = {resolved(page, link)[0] for page in PAGES for link in links(page)}
    pictures = {*ROOT.glob("docs/*.png"), *ROOT.glob("benchmarks/*.png")}
    assert pictures - linked == set()


def test_the_code_names_only_pages_that_exist():
    files = [path for folder in WITH_COMMENTS for path in (ROOT / folder).rglob("*.*")]
    text = "".join(path.read_text() for path in files if path.suffix in SOURCE_SUFFIXES)
    named = set(re.findall(r"[a-z]+/[\w-]+\.md\b", text))
    assert named
    assert named - {name_of(page) for page in PAGES} == set()
