"""Checks that the manual's relative links resolve and that every page is linked."""

from urllib.parse import urlsplit

import pytest

from tests.docs.pages import PAGES, REPOSITORY_ROOT, extract_anchors, extract_links


def resolve_relative_links(page):
    """Yield the absolute path and the anchor of each relative link on `page`."""
    page_path = REPOSITORY_ROOT / page
    for url in map(urlsplit, extract_links(page)):
        if not url.scheme:
            yield (page_path.parent / url.path if url.path else page_path).resolve(), url.fragment


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in resolve_relative_links(page):
        assert path.exists()
        if anchor:
            assert anchor in extract_anchors(path)


def test_every_page_except_readme_is_linked():
    linked_paths = {path for page in PAGES for path, _ in resolve_relative_links(page)}
    assert {page for page in PAGES if (REPOSITORY_ROOT / page).resolve() not in linked_paths} == {"README.md"}
