"""Rules about the position and size of boxes."""

from collections.abc import Iterator

from sanitizer.rules.base import Fix
from sanitizer.rules.batch import Batch
from sanitizer.rules.box_bounds import is_clippable, is_cut_by_tile_edge, is_inside_image
from sanitizer.rules.box_overlap import find_overlapping_boxes
from sanitizer.rules.findings import SampleFindings
from sanitizer.rules.registry import register_sample_rule


@register_sample_rule(
    "box-empty",
    default="quarantine",
    fix=Fix.DROP_BOX,
    description="A box of zero or negative size, for example because its corners are swapped.",
    impact="torchvision and albumentations raise an exception, and a loss that takes the size's logarithm becomes NaN.",
    remediation="Redraw or delete the box.",
)
def check_box_empty(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    is_empty = boxes.is_box & ~boxes.has_area
    is_swapped = (boxes.high < boxes.low).any(axis=0)
    message = "`{row}` has a negative size; its corners were probably swapped."
    yield boxes.create_findings(is_empty & is_swapped, message)
    yield boxes.create_findings(is_empty & ~is_swapped, "`{row}` has no area, as after a click without a drag.")


@register_sample_rule(
    "box-clipped",
    default="fix",
    fix=Fix.CLIP_BOX,
    description="A box outside its image by at most `thresholds.clip_share` of the side or `thresholds.clip_pixels`. "
    "Rounding error is clipped without a finding.",
    impact="albumentations raises an exception, and older versions of Ultralytics drop the image.",
    remediation="Train from the manifest, which has the clipped box, or clip it in the label.",
)
def check_box_clipped(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    needs_clipping = is_clippable(batch) & ~is_inside_image(batch)
    overshoot = boxes.overshoot.max(axis=0)
    in_pixels = needs_clipping & boxes.has_image_size
    message = "`{row}` reaches {overshoot:.2g} px outside the image."
    # A rotated box keeps its corners, so `fix` has nothing to change.
    yield boxes.create_findings(in_pixels & boxes.is_rotated, message, overshoot=overshoot)._replace(action="warn")
    yield boxes.create_findings(in_pixels & ~boxes.is_rotated, message, overshoot=overshoot)
    message = "`{row}` reaches {overshoot:.2%} outside the image."
    yield boxes.create_findings(needs_clipping & ~boxes.has_image_size, message, overshoot=overshoot)


@register_sample_rule(
    "box-out-of-bounds",
    default="quarantine",
    fix=Fix.DROP_BOX,
    description="A box further outside its image than `box-clipped` allows. A rotated box that is cut by the edge of a "
    "tile only gets a warning.",
    impact="The usual cause is the wrong units, box format or image, so every box of the label may be wrong.",
    remediation="Check the converter that wrote the label. YOLO expects center and size as fractions of the image; "
    "COCO expects corner and size in pixels.",
)
def check_box_out_of_bounds(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    is_outside = boxes.has_area & ~is_clippable(batch)
    has_wrong_units = (boxes.high / boxes.image_size > 3).all(axis=0) | ((boxes.raw_values > 2).sum(axis=0) >= 2)
    has_wrong_units &= not boxes.in_pixels
    message = "`{row}` is far outside the image; the values look like pixels, where fractions from 0 to 1 are needed."
    yield boxes.create_findings(is_outside & has_wrong_units, message)
    overshoot = (boxes.overshoot / boxes.image_size).max(axis=0)
    at_tile_edge = is_outside & is_cut_by_tile_edge(batch)
    message = "`{row}` reaches outside the image by {overshoot:.1%} of its side"
    yield boxes.create_findings(is_outside & ~has_wrong_units & ~at_tile_edge, message + ".", overshoot=overshoot)
    message += ", as a rotated box at the edge of a tile does."
    yield boxes.create_findings(at_tile_edge, message, overshoot=overshoot)._replace(action="warn")


@register_sample_rule(
    "box-duplicate",
    default="fix",
    fix=Fix.DROP_BOX,
    description="The same row twice in one label.",
    impact="Trainers count the object twice, and evaluation marks the second as missed.",
    remediation="Delete the repeated row. A converter that appends to its output was probably run twice.",
)
def check_box_duplicate(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    originals = batch.duplicated_box_indices
    message = f"`{{row}}` repeats {batch.dataset.record_name.lower()} {{original_line}}."
    yield boxes.create_findings(originals >= 0, message, original_line=boxes.line[originals])


@register_sample_rule(
    "box-tiny",
    default="warn",
    fix=Fix.DROP_BOX,
    description="A box with a side under `thresholds.min_box_side` pixels.",
    impact="The box has too few pixels to learn from, and resizing can round it to zero size.",
    remediation="Redraw or delete the box.",
)
def check_box_tiny(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    shorter_side = boxes.visible_size.min(axis=0)
    min_side = batch.settings.thresholds.min_box_side - 1e-3
    is_tiny = boxes.has_image_size & (shorter_side > 0) & (shorter_side < min_side)
    width, height = boxes.visible_size
    yield boxes.create_findings(is_tiny, "`{row}` is only {width:.3g} by {height:.3g} px.", width=width, height=height)


@register_sample_rule(
    "box-overlap",
    default="warn",
    fix=Fix.DROP_BOX,
    description="Two boxes of one image with an IoU over `thresholds.max_iou`.",
    impact="One object has two labels, which may disagree on its class.",
    remediation="Delete one of the boxes.",
)
def check_box_overlap(batch: Batch) -> Iterator[SampleFindings]:
    boxes = batch.boxes
    is_compared = is_clippable(batch) & (batch.duplicated_box_indices < 0) & ~boxes.get_flag("crowd")
    matches = find_overlapping_boxes(boxes, is_compared, batch.settings.thresholds.max_iou)
    overlaps = matches >= 0
    is_same_class = boxes.class_id == boxes.class_id[matches]
    lines = boxes.line[matches]
    message = f"`{{row}}` covers nearly the same area as {batch.dataset.record_name.lower()} {{other_line}}"
    yield boxes.create_findings(overlaps & is_same_class, message + ".", other_line=lines)
    yield boxes.create_findings(overlaps & ~is_same_class, message + ", which has another class.", other_line=lines)


@register_sample_rule(
    "too-many-boxes",
    default="warn",
    description="More boxes than the trainer accepts: `thresholds.max_boxes`, which is 200 for `darknet`.",
    impact="Darknet silently drops the remaining boxes, and learns their objects as background.",
    remediation="Raise the trainer's limit (`max=` in Darknet's cfg), or cut the image into tiles.",
)
def check_too_many_boxes(batch: Batch) -> Iterator[SampleFindings]:
    if limit := batch.settings.thresholds.max_boxes:
        counts = batch.count_by_sample(batch.boxes.sample_index)
        message = "The label has {count:,} boxes, over the limit of {limit:,}."
        yield batch.create_findings(counts > limit, message, count=counts, limit=limit)
