"""Fixtures for the export tests."""

import pytest

from sanitizer.export import export
from tests.support.images import create_jpeg, create_png


@pytest.fixture
def dirty(yolo):
    """A YOLO dataset with nine clean or fixable samples, and three that are quarantined."""
    yolo.add("empty.jpg", image=b"")
    yolo.add("cut.jpg", image=create_jpeg("cut")[:3000])
    yolo.add("outside.jpg", label="0 0.95 0.5 0.5 0.2\n")
    yolo.add("excel.jpg", label="\ufeff2,0.5,0.5,0.25,0.5\r\n")
    yolo.add("twice.jpg", label="0 0.3 0.3 0.2 0.2\n" * 2)
    yolo.add("overhang.jpg", label="1 0.1 0.8 0.21 0.2\n0 0.157813 0.5 0.315627 1\n")
    yolo.add("unlabelled.jpg", label=None)
    yolo.add("sideways.jpg", image=create_jpeg("sideways", orientation=6))
    yolo.add("really_png.jpg", image=create_png("png"))
    yolo.add("deep/healthy.jpg", label="2 0.333333 0.4 0.1 0.123457\n")
    return yolo


@pytest.fixture
def run_export(check, tmp_path):
    """A function that validates and exports a source. It returns the run, DEST, and the report with `notes` by name."""

    def validate_and_export(source, to, dest=None, settings=None, **options):
        result = check(source, settings=settings)
        dest = dest or tmp_path / f"as-{to}"
        report = export(result.out, to, dest, run_id=result.run.run_id, **options)
        return result, dest, report | {"notes": {warning["name"]: warning for warning in report["notes"]}}

    return validate_and_export
