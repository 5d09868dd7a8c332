"""Rules about polygons, run-length masks and keypoints, and the columns of those that pass the rules."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray, FloatArray, IndexArray, to_bool_array
from sanitizer.formats.dataset import BoxFormat
from sanitizer.model import Action, Task
from sanitizer.rules.base import Fix
from sanitizer.rules.batch import Batch
from sanitizer.rules.box_bounds import EPSILON, compute_clip_tolerance
from sanitizer.rules.findings import SampleFindings
from sanitizer.rules.geometry import compute_overshoot
from sanitizer.rules.polygons import VISIBLE
from sanitizer.rules.registry import register_sample_rule
from sanitizer.schemas import BAD_KEYPOINTS, BAD_POLYGON, UNSUPPORTED_SHAPE, UNSUPPORTED_TAG

MIN_POLYGON_AREA = 1e-9
EXTENT_MARGIN = 2  # pixels around a box and a segmentation, so that rounding does not count on small objects
MIN_FRACTION_INSIDE_BOX = 0.5
MIN_FRACTION_OF_BOX = 0.3
TASKS_BY_RULE = {"polygon-invalid": ("segment", "obb"), "keypoint-invalid": ("pose",)}


def get_default_actions(task: Task | None) -> dict[str, Action]:
    """Return the action `warn` for each rule about a kind of shape that `task` does not use."""
    return {rule: "warn" for rule, tasks in TASKS_BY_RULE.items() if task not in tasks}


def _find_polygon_errors(batch: Batch) -> dict[str, BoolArray]:
    """Map the description of each error to the rows that have it. Empty if the batch has no polygon."""
    boxes = batch.boxes
    polygons = boxes.polygons
    if not polygons.is_present.any():
        return {}
    low, high = polygons.extent
    is_outside = (compute_overshoot(low, high, boxes.image_size) > compute_clip_tolerance(batch) + EPSILON).any(axis=0)
    is_complete = polygons.is_present & ~polygons.is_incomplete
    return {
        "has an odd number of values, or fewer than three points": polygons.is_incomplete,
        "has no area: its points lie on one line": is_complete & ~(polygons.area > MIN_POLYGON_AREA),
        "reaches outside the image": polygons.is_present & is_outside & boxes.has_bounds & ~boxes.is_rotated,
        "disagrees with its box": is_complete & _is_inconsistent_with_box(batch, low, high),
    }


def _is_inconsistent_with_box(batch: Batch, low: FloatArray, high: FloatArray) -> BoolArray:
    """Return where the extent from `low` to `high` is mostly outside its row's box, or covers little of it."""
    boxes = batch.boxes

    def compute_area(sides: FloatArray) -> FloatArray:
        return np.asarray((sides + 2 * EXTENT_MARGIN).clip(0).prod(axis=0))

    intersection = compute_area(np.minimum(high, boxes.high) - np.maximum(low, boxes.low))
    is_outside = intersection < MIN_FRACTION_INSIDE_BOX * compute_area(high - low)
    is_small = intersection < MIN_FRACTION_OF_BOX * compute_area(boxes.visible_size)
    return (is_outside | is_small) & boxes.has_area & boxes.has_box_values & ~boxes.is_rotated


def _has_inconsistent_rle(batch: Batch) -> BoolArray:
    extents = batch.boxes.get_field("rle_extent")
    has_rle = to_bool_array(extents.is_valid())
    if not has_rle.any():
        return has_rle
    corners = np.full((4, len(extents)), np.nan)
    corners[:, has_rle] = extents.flatten().to_numpy().reshape(-1, 4).T
    return _is_inconsistent_with_box(batch, corners[:2], corners[2:])


@register_sample_rule(
    "polygon-invalid",
    default="quarantine",
    description="A polygon with too few points, no area or points outside the image; a run-length mask that is empty "
    "or does not fit; either one that disagrees with its box; an object without the shape that the task needs. "
    "If the task needs only boxes, this is a warning.",
    impact="Rasterizing the mask raises an exception, or gives an empty mask that makes the loss NaN.",
    remediation="Redraw the polygon or mask. Under `warn` the manifest keeps the box without it.",
)
def check_polygon_invalid(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    parser_findings = batch.get_label_problems(BAD_POLYGON)
    yield parser_findings
    for error, has_error in _find_polygon_errors(batch).items():
        yield boxes.create_findings(has_error, f"the polygon of `{{row}}` {error}.")
    yield boxes.create_findings(_has_inconsistent_rle(batch), "the run-length mask of `{row}` disagrees with its box.")
    # A shape that the parser rejected is not reported again as missing.
    needs_shape = boxes.is_box & ~np.isin(boxes.sample_index, parser_findings.sample_indices)
    if batch.dataset.task == "segment":
        is_plain_box = needs_shape & ~boxes.polygons.is_present & to_bool_array(boxes.get_field("rle").is_null())
        yield boxes.create_findings(is_plain_box, "`{row}` is a plain box, but the task needs a polygon or a mask.")
    elif batch.dataset.task == "obb":
        message = "`{row}` does not have the four corners of a rotated box."
        yield boxes.create_findings(needs_shape & ~boxes.is_rotated, message)


def _find_keypoint_errors(batch: Batch) -> dict[str, IndexArray]:
    """Map the message template of each error to its `number` for each row, which is 0 where the row has no such error.

    The result is empty if the batch has no keypoint.
    """
    boxes = batch.boxes
    points = boxes.keypoints
    if not len(points.rows):
        return {}
    overshoot = compute_overshoot(points.coordinates, points.coordinates, boxes.image_size[:, points.rows])
    is_inside = (overshoot <= compute_clip_tolerance(batch)[:, points.rows] + EPSILON).all(axis=0)
    # Ultralytics checks the range of unlabeled points too.
    is_checked = (points.visibility > 0) | (batch.dataset.box_format is BoxFormat.YOLO)
    is_outside = ~is_inside & is_checked & boxes.has_bounds[points.rows]
    is_invalid = ~np.isin(points.visibility, range(VISIBLE + 1))
    errors = {
        "keypoint {number} of `{row}` lies outside the image.": points.find_first_points(is_outside),
        "keypoint {number} of `{row}` has a visibility other than 0, 1 or 2.": points.find_first_points(is_invalid),
    }
    if batch.dataset.keypoint_shape:
        expected_count = batch.dataset.keypoint_shape[0]
        wrong_counts = points.count_by_row * (points.count_by_row != expected_count)
        errors[f"`{{row}}` has {{number}} keypoints, not {expected_count}."] = wrong_counts
    return errors


@register_sample_rule(
    "keypoint-invalid",
    default="quarantine",
    description="The wrong number of keypoints, a keypoint outside the image, or a visibility other than 0, 1 or 2. "
    "If the task needs only boxes, this is a warning.",
    impact="The batch cannot be stacked, or the model learns positions outside the image.",
    remediation="Correct the keypoint, or write 0 0 0 for one that is not labeled. Under `warn` the manifest keeps the "
    "box without its keypoints.",
)
def check_keypoint_invalid(batch: Batch) -> Iterator[SampleFindings]:
    yield batch.get_label_problems(BAD_KEYPOINTS)
    for message, numbers in _find_keypoint_errors(batch).items():
        yield batch.boxes.create_findings(numbers > 0, message, number=numbers)


@register_sample_rule(
    "shape-unsupported",
    default="fix",
    fix=Fix.KEEP_PARSED,
    description="A point, line, skeleton, cuboid or tag of a labeling tool, which the manifest cannot hold. A sample "
    "whose only shapes are such ones is quarantined.",
    impact="The manifest and exports lack it. An image without its only objects would be trained as background.",
    remediation="Draw the object as a box or polygon, or export keypoints from the tool as COCO.",
)
def check_shape_unsupported(batch: Batch) -> Iterator[SampleFindings]:
    is_emptied = batch.count_by_sample(batch.boxes.sample_index) == 0
    is_emptied &= batch.settings.rules["shape-unsupported"] == "fix"
    yield batch.get_label_problems(UNSUPPORTED_SHAPE, is_emptied)._replace(action="quarantine")
    yield batch.get_label_problems(UNSUPPORTED_SHAPE, ~is_emptied)
    yield batch.get_label_problems(UNSUPPORTED_TAG)


def build_shape_columns(batch: Batch, is_clipped: BoolArray) -> dict[str, pa.Array]:
    """Return the fields of `schemas.SHAPE_FIELDS` that any row has. A shape with an error becomes null."""
    boxes = batch.boxes
    columns = {name: boxes.get_field(name) for name in ("rle", "crowd", "difficult")}
    has_invalid_rle = _has_inconsistent_rle(batch)
    if has_invalid_rle.any():
        columns["rle"] = pc.if_else(has_invalid_rle, None, columns["rle"])
    if polygon_errors := _find_polygon_errors(batch):
        is_valid = ~np.any(list(polygon_errors.values()), axis=0)
        should_clip = ~boxes.is_rotated & (is_clipped | boxes.in_pixels)
        columns["polygon"] = boxes.polygons.build_column(is_valid, should_clip, boxes.image_size)
        columns["rotated"] = pa.array(boxes.is_rotated & is_valid, mask=~boxes.is_rotated)
    if keypoint_errors := _find_keypoint_errors(batch):
        is_valid = ~np.any(list(keypoint_errors.values()), axis=0)
        columns["keypoints"] = boxes.keypoints.build_column(is_valid, boxes.image_size)
    return {name: column for name, column in columns.items() if column.null_count < len(column)}
