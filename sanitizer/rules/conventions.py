"""Detecting that a dataset's boxes are in another format than the one that they were parsed as."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sanitizer.analysis.context import DatasetContext
from sanitizer.formats.dataset import BoxFormat
from sanitizer.model import DatasetFinding
from sanitizer.rules.batch import Batch
from sanitizer.rules.box_bounds import compute_clip_tolerance, is_clippable
from sanitizer.rules.geometry import compute_corners, compute_overshoot
from sanitizer.rules.registry import register_dataset_rule
from sanitizer.schemas import BOX_FITS

# The formats that are mistaken for each other. A format with centers has no alternative.
ALTERNATIVE_FORMATS: dict[BoxFormat | None, BoxFormat] = {
    BoxFormat.SIZE_PIXELS: BoxFormat.CORNER_PIXELS,
    BoxFormat.CORNER_PIXELS: BoxFormat.SIZE_PIXELS,
}
BOX_FORMAT_SETTINGS = {
    "coco": "coco.boxes",
    "table": "table.bbox",
    "huggingface": "table.bbox",
    "webdataset": "table.bbox",
}
MIN_ALTERNATIVE_FIT = 0.98  # the rule needs at least this fraction of the boxes to fit in another format
MAX_PARSED_FIT = 0.9  # and, for `ALTERNATIVE_FORMATS`, under this fraction to fit as parsed


def count_box_fits(batch: Batch) -> pa.Table:
    """Return `BOX_FITS`: the box count, and how many boxes fit their images in each of three formats.

    These are the parsed format, its entry in `ALTERNATIVE_FORMATS`, and fractions of the image size.
    """
    boxes = batch.boxes
    box_format = batch.dataset.box_format
    if not boxes.in_pixels:
        return BOX_FITS.empty_table()
    is_counted = boxes.is_box & boxes.has_image_size
    low, high = compute_corners(boxes.raw_values, ALTERNATIVE_FORMATS.get(box_format, box_format))
    is_in_bounds = compute_overshoot(low, high, boxes.image_size) <= compute_clip_tolerance(batch)
    fits_alternative = ((high > low) & is_in_bounds).all(axis=0) & (box_format in ALTERNATIVE_FORMATS)
    fits_as_fractions = (np.abs(boxes.raw_values) <= 1.01).all(axis=0)
    conditions = [is_counted, is_clippable(batch), fits_alternative, fits_as_fractions]
    return pa.table([[int((is_counted & condition).sum())] for condition in conditions], schema=BOX_FITS)


@register_dataset_rule(
    "box-convention",
    is_per_source=True,
    description="Boxes that fit their images in another format: as two corners, as a corner and a size, or as "
    "fractions of the image.",
    impact="The boxes that also fit in the wrong format pass every other rule, and all have the wrong position.",
    remediation="Use the setting that the message names, or correct the converter.",
)
def check_box_convention(context: DatasetContext) -> Iterator[DatasetFinding]:
    counts = _sum_box_fits(context)
    if message := find_convention_conflict(context):
        yield DatasetFinding("box-convention", message)
    elif context.dataset.is_box_format_assumed and not context.settings.table.bbox and counts.fits_alternative:
        message = (
            "The boxes were read as a corner and a size, but also fit as two corners; set table.bbox to say which."
        )
        yield DatasetFinding("box-convention", message)


def find_convention_conflict(context: DatasetContext) -> str | None:
    """Return a message if the boxes fit their images much better in another format than as they were parsed."""
    counts = _sum_box_fits(context)
    setting = BOX_FORMAT_SETTINGS.get(context.dataset.format)
    if counts.as_normalized >= MIN_ALTERNATIVE_FIT * counts.boxes > 0:
        hint = "; set table.units=shares" if setting == "table.bbox" else ""
        hint += ", and table.bbox to centers, corners or size" if context.dataset.is_box_format_assumed else ""
        return f"The boxes have no value over 1: they seem to be fractions of the image, not pixels{hint}."
    if counts.fits_alternative and counts.as_parsed < MAX_PARSED_FIT * counts.boxes:
        value = "corners" if context.dataset.box_format is BoxFormat.SIZE_PIXELS else "size"
        hint = f"; set {setting}={value}" if setting else ""
        alternative = "two corners" if value == "corners" else "a corner and a size"
        return (
            f"Only {counts.as_parsed:,} of {counts.boxes:,} boxes fit their images, "
            f"but {counts.as_other_format:,} would as {alternative}{hint}."
        )
    return None


class _BoxFits(NamedTuple):
    """The sums of `BOX_FITS`."""

    boxes: int
    as_parsed: int
    as_other_format: int
    as_normalized: int

    @property
    def fits_alternative(self) -> bool:
        return self.as_other_format >= MIN_ALTERNATIVE_FIT * self.boxes > 0


def _sum_box_fits(context: DatasetContext) -> _BoxFits:
    query = "SELECT sum(boxes), sum(as_parsed), sum(as_other_format), sum(as_normalized) FROM box_fits"
    return _BoxFits(*(count or 0 for count in context.db.execute(query).fetchall()[0]))
