"""Infers the task of a YOLO dataset from its labels, because no file of the dataset states it.

The `longest_row` of a label is the highest count of values on one of its lines.
"""

from collections.abc import Iterator
from typing import SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrow import get_list_indices
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.statistics import FactsStatistics, Histograms, count_values
from sanitizer.model import DatasetFinding, Task

MIN_DOMINANT_FRACTION = 0.9
MIN_RECTANGLE_FRACTION = 0.5
BOX_LENGTH = 4
MIN_POLYGON_LENGTH = 6
MIN_POSE_LENGTH = 7
QUADRILATERAL_LENGTH = 8


def summarize_shapes(facts: pa.Table) -> Histograms:
    """Count the labels of each shape, and those that look like poses by their number of keypoints."""
    lengths = facts["longest_row"].fill_null(0).to_numpy()
    is_long = lengths >= MIN_POSE_LENGTH
    first_rows = pc.list_element(facts["annotations"].filter(is_long), 0).combine_chunks().field("values")
    is_complete = first_rows.value_lengths().to_numpy() == lengths[is_long]
    quadrilaterals = first_rows.filter(is_complete & (lengths[is_long] == QUADRILATERAL_LENGTH))
    shape_counts: dict[str, SupportsInt] = {
        "boxes": np.count_nonzero(lengths == BOX_LENGTH),
        "polygons": np.count_nonzero(lengths >= MIN_POLYGON_LENGTH),
        "quadrilaterals": np.count_nonzero(lengths == QUADRILATERAL_LENGTH),
        "rectangle_candidates": len(quadrilaterals),
        "rectangles": _count_rectangles(quadrilaterals),
        "pose_candidates": len(first_rows),
    }
    return {
        "shapes": {shape: int(count) for shape, count in shape_counts.items()},
        "keypoints": _count_poses(first_rows.filter(is_complete)),
    }


def check_keypoint_shape(dataset: Dataset, statistics: FactsStatistics) -> Iterator[DatasetFinding]:
    """Report labels that are poses in a dataset without `kpt_shape`. `dataset.task` must be final."""
    if dataset.task != "detect" and not dataset.keypoint_shape:
        for keypoint_count, pose_count in statistics.histograms["keypoints"].most_common(1):
            if pose_count / statistics.histograms["shapes"]["pose_candidates"] >= MIN_DOMINANT_FRACTION:
                message = f"The labels look like poses, but data.yaml lacks `kpt_shape: [{keypoint_count}, 3]`."
                yield DatasetFinding("config-mismatch", message)


def infer_task(dataset: Dataset, statistics: FactsStatistics) -> Task:
    """Return `pose` if `dataset` has a keypoint shape, or else the task that the majority of its labels fit."""
    if dataset.keypoint_shape:
        return "pose"
    counts = statistics.histograms["shapes"]
    if counts["polygons"] <= counts["boxes"]:
        return "detect"
    are_quadrilaterals = counts["quadrilaterals"] >= MIN_DOMINANT_FRACTION * counts["polygons"]
    are_rectangles = counts["rectangles"] > MIN_RECTANGLE_FRACTION * counts["rectangle_candidates"]
    return "obb" if are_quadrilaterals and are_rectangles else "segment"


def _count_rectangles(quadrilaterals: pa.ListArray) -> int:
    """The diagonals of a rectangle have the same midpoint, whatever the aspect ratio of the image."""
    a, b, c, d = quadrilaterals.flatten().to_numpy().reshape(-1, 4, 2).transpose(1, 0, 2)
    with np.errstate(all="ignore"):
        return int(np.count_nonzero(np.abs(a + c - b - d).sum(1) <= np.abs(a - c).sum(1) / 4))


def _count_poses(rows: pa.ListArray) -> dict[str, int]:
    """A pose row has a box, and then a visibility of 0, 1 or 2 as every third value."""
    keypoint_counts, remainders = np.divmod(rows.value_lengths().to_numpy() - BOX_LENGTH, 3)
    row_indices, value_indices = get_list_indices(rows)
    is_visibility = (value_indices > BOX_LENGTH) & (value_indices % 3 == 0)
    is_pose = remainders == 0
    is_pose[row_indices[is_visibility & ~np.isin(rows.flatten().to_numpy(), (0, 1, 2))]] = False
    return count_values(pa.array(keypoint_counts[is_pose]))
