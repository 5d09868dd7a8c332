"""Predicates on how far each box of a batch extends outside its image."""

import numpy as np

from sanitizer.arrays import BoolArray, FloatArray
from sanitizer.rules.batch import Batch

EPSILON = 1e-9  # so that exactly 1% does not exceed 1% after floating-point rounding


def compute_clip_tolerance(batch: Batch) -> FloatArray:
    """Return how far each box may extend outside its image, in x and y, and still be clipped."""
    thresholds = batch.settings.thresholds
    boxes = batch.boxes
    fraction = max(thresholds.clip_share, thresholds.rounding)
    return np.maximum(boxes.image_size * fraction, thresholds.clip_pixels * boxes.has_image_size)


def is_inside_image(batch: Batch) -> BoolArray:
    """Return which boxes are inside their image, apart from rounding error."""
    return _is_within_tolerance(batch, batch.boxes.image_size * batch.settings.thresholds.rounding)


def is_clippable(batch: Batch) -> BoolArray:
    """Return which boxes are inside their image, or outside it by at most the clip tolerance."""
    return _is_within_tolerance(batch, compute_clip_tolerance(batch))


def is_cut_by_tile_edge(batch: Batch) -> BoolArray:
    """Return which boxes are rotated, and outside their image by at most half of its size."""
    boxes = batch.boxes
    if not boxes.is_rotated.any():
        return boxes.is_rotated
    return boxes.is_rotated & _is_within_tolerance(batch, boxes.image_size / 2)


def _is_within_tolerance(batch: Batch, tolerance: FloatArray) -> BoolArray:
    """Return which boxes are outside their image by at most `tolerance`, and still have an area after clipping."""
    boxes = batch.boxes
    fits = (boxes.overshoot <= tolerance + EPSILON) & (boxes.visible_size > 0)
    return np.asarray(boxes.has_area & fits.all(axis=0))
