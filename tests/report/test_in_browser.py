"""The report's layout, script and escaping, tested in headless Chromium."""

import json

import pytest

from tests.report.pages import get_report_path, search_rows, wait_for_search
from tests.support.datasets import write_file
from tests.support.images import create_jpeg

OUT_OF_BOUNDS_ROW = "1 0.9 0.5 0.4 0.5\n"
MARKUP_NAMES = [
    "<img src=x onerror=alert(1)>",
    '"><svg onload=alert(2)>',
    "' onmouseover='alert(3)",
    "<script>alert(4)<!--",
    "{{ 7 * 7 }}&amp;",
]
KEY_CELLS = "#table tbody .name"


@pytest.fixture
def report_path(check, yolo, tmp_path):
    """The report of a second run with findings, so that it includes the History section."""
    check(yolo.root, tmp_path / "out")
    for index in range(30):
        yolo.add(f"empty_{index:02}.jpg", b"")
    yolo.add("Zürich_Outside.jpg", label=OUT_OF_BOUNDS_ROW, split="val")
    yolo.add(f"{'long' * 60}.jpg", label="9 0.5 0.5 0.2 0.2\n")
    return get_report_path(check(yolo.root, tmp_path / "out"))


@pytest.mark.parametrize(("width", "dark"), [(1280, False), (340, True)])
def test_page_loads_without_requests_errors_or_overflow(browser, report_path, width, dark):
    browser.open_page(report_path, width, dark)
    assert browser.get_texts("#status") == ["Failed"]
    assert browser.get_texts("h2") == ["Findings", "Dataset", "History", "Search"]
    assert browser.evaluate_script("document.documentElement.scrollWidth") == width
    red = browser.evaluate_script(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)")
    assert (red < 128) == dark
    decoded = "Promise.all([...document.querySelectorAll('image')].map(i => i.decode())).then(all => all.length)"
    assert browser.evaluate_script(decoded) == 4
    broken_links = (
        "[...document.querySelectorAll('a[href^=\"#\"]')].filter(a => a.hash && !document.querySelector(a.hash))"
    )
    assert browser.evaluate_script(f"{broken_links}.length") == 0
    assert browser.get_request_urls() == [report_path.as_uri()]
    assert browser.get_errors() == []


def test_search_filter_and_zoom_respond_to_input(browser, report_path):
    browser.open_page(report_path)
    assert (len(browser.get_texts(KEY_CELLS)), browser.get_texts("#matches")) == (25, ["32 findings."])
    browser.click_element("#more")
    wait_for_search(browser)
    assert (len(browser.get_texts(KEY_CELLS)), browser.get_texts("#more")) == (32, [])
    for query, expected in {"ZU\u0308RICH": ["Zürich_Outside"], "zero _07": ["empty_07"], "(.*": []}.items():
        search_rows(browser, query)
        assert [name.rpartition("/")[2].removesuffix(".jpg") for name in browser.get_texts(KEY_CELLS)] == expected
    browser.click_element("[data-rule=box-out-of-bounds]")
    wait_for_search(browser)
    assert browser.get_texts(KEY_CELLS) == ["images/val/Zürich_Outside.jpg"]
    browser.click_element("#rule-box-out-of-bounds svg")
    assert browser.get_texts("#zoom .name") == ["Zürich_Outside.jpg"]
    browser.click_element("#close")
    assert browser.get_texts("#zoom .name") == []
    assert browser.get_errors() == []


def test_markup_in_names_is_rendered_as_text(browser, check, yolo, tmp_path):
    for index, name in enumerate(MARKUP_NAMES):
        yolo.add(f"{name}.jpg", label=f"{index} 0.9 0.5 0.4 0.5\n")
        yolo.add(f"fine {name}.jpg", label=f"{index} 0.5 0.5 0.4 0.5\n")
    yolo.add("</script></table>\u202egpj.jpg", b"<!DOCTYPE html></script><script>alert(5)</script>")
    write_file(
        yolo.config,
        f"train: images/train\nval: images/val\nnames: {json.dumps([*MARKUP_NAMES, '</style></svg><b>'])}\n",
    )
    page = get_report_path(check(yolo.root.rename(tmp_path / MARKUP_NAMES[0])))
    browser.open_page(page)
    assert browser.get_texts("h1 bdi") == [MARKUP_NAMES[0]]
    assert {f"images/train/{name}.jpg" for name in MARKUP_NAMES} <= set(browser.get_texts(KEY_CELLS))
    assert "images/train/</script></table>\\u202egpj.jpg" in browser.get_texts(KEY_CELLS)
    assert set(browser.get_texts(".classes td bdi")) == {*MARKUP_NAMES, "</style></svg><b>"}
    search_rows(browser, f"{MARKUP_NAMES[0]}.jpg")
    assert browser.get_texts(KEY_CELLS) == [f"images/train/{MARKUP_NAMES[0]}.jpg"]
    browser.click_element("#rule-box-out-of-bounds svg")
    assert browser.evaluate_script("document.querySelectorAll('img, [onerror], [onload], [onmouseover]').length") == 0
    assert browser.evaluate_script("document.scripts.length") == 1
    assert browser.get_request_urls() == [page.as_uri()]
    assert browser.get_errors() == []


def test_content_security_policy_blocks_other_scripts(browser, check, tmp_path):
    write_file(tmp_path / "photos" / "one.jpg", create_jpeg("one"))
    source = get_report_path(check(tmp_path / "photos")).read_text()
    browser.open_page(
        write_file(tmp_path / "page.html", source.replace("<main>", "<script>window.ran = true</script><main>"))
    )
    assert browser.evaluate_script("window.ran") is None
    assert "Content Security Policy" in str(browser.get_errors())
