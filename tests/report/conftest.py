"""Fixtures for the report tests."""

import shutil

import pytest

from tests.report.browser import open_browser
from tests.report.shared_runs import capped_run, findings_run, merged_run, multi_label_run  # noqa: F401


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with open_browser(program, tmp_path_factory.mktemp("chromium")) as instance:
        yield instance
