"""Helpers that inspect a run's HTML report, as markup or in a browser."""

import base64
import html
import io
import re
from pathlib import Path

from PIL import Image


def get_report_path(result):
    return Path(result.run.path("report"))


def read_html(result):
    return result.run.output.store.read(result.run.path("report")).decode()


def extract_text(markup):
    """Return the visible text of `markup`, with whitespace collapsed."""
    markup = re.sub(r'(?s)<(style|script|template)\b.*?</\1>|<p class="copyable".*?</p>', "", markup)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def read_section(result, name):
    return re.search(rf'(?s)<section[^>]* id="{name}">.*?</section>', read_html(result))[0]


def read_thumbnails(result, name):
    """Return the thumbnails of the section with the id `name`, in order."""
    embedded = dict(re.findall(r'<image id="(\w+)"[^>]*base64,([^"]+)"', read_html(result)))
    image_ids = re.findall(r'<use href="#(\w+)"', read_section(result, name))
    return [Image.open(io.BytesIO(base64.b64decode(embedded[image_id]))) for image_id in image_ids]


def read_texts(browser, selector):
    """Return the rendered text of each element, with line breaks and cell boundaries as one space."""
    texts = f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility()).map(e => e.innerText)"
    return browser.evaluate_script(rf"{texts}.map(text => text.trim().replace(/ *[\t\n]\s*/g, ' '))")


def wait_for_search(browser):
    condition = "document.getElementById('search').ariaBusy === 'false'"
    browser.evaluate_script(f"(async () => {{ do await new Promise(setTimeout); while (!({condition})) }})()")


def search_rows(browser, query):
    browser.type_text("#query", query)
    wait_for_search(browser)
    return read_texts(browser, "#table tbody tr")
