"""The generated reference pages, and the texts in the code that they are built from."""

import re

import pytest

from docs.generate import render_pages
from sanitizer.config_loader import describe_settings, list_presets
from sanitizer.rules import RULES

SETTINGS = dict(describe_settings())


@pytest.mark.parametrize("path", render_pages(), ids=lambda path: path.name)
def test_generated_page_is_up_to_date(path):
    assert path.read_text("utf-8") == render_pages()[path], "run `python docs/generate.py`"


def test_rule_texts_are_over_10_characters_and_end_with_period():
    for rule in RULES.values():
        texts = (rule.description, rule.impact, rule.remediation)
        assert all(len(text) > 10 and text.endswith(".") for text in texts), rule.name


def test_every_setting_and_preset_is_described():
    assert [key for key, field in SETTINGS.items() if not field.description] == []
    assert [name for name, path in list_presets().items() if not path.read_text("utf-8").startswith("# ")] == []


def test_generated_pages_name_only_existing_settings_and_rules():
    text = "".join(render_pages().values())
    assert set(re.findall(r"`((?:thresholds|limits|gates|trainer)\.\w+)", text)) <= SETTINGS.keys()
    assert set(re.findall(r"`rules\.([a-z-]+)", text)) <= RULES.keys()
