"""The histogram cells of boxes.

Each class has two histograms: of size relative to the image, and of aspect ratio. A cell is an index into the
histograms of a list of classes, flattened.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sanitizer.arrays import BoolArray, FloatArray, IndexArray, to_bool_array
from sanitizer.parquet_io import get_box_column_paths
from sanitizer.schemas import CORNERS

# Bins are logarithmic, with a ratio of 1 in the middle.
BIN_COUNT = 128
BINS_PER_DOUBLING = 4
CELLS_PER_CLASS = 2 * BIN_COUNT
BOX_COLUMNS = ["width", "height", "quarantined", *get_box_column_paths("class_id", *CORNERS.names, "crowd")]
HISTOGRAM_SCHEMA = pa.schema([("class_id", pa.int64()), ("class_cell", pa.uint8()), ("box_count", pa.int64())])


class BoxCells(NamedTuple):
    """One entry for each box of a table of samples."""

    rows: IndexArray
    corners: list[FloatArray]
    class_ids: IndexArray
    """The distinct class ids, to whose histograms `cells` refer."""
    cells: NDArray[np.int32]
    """`cells[0]` is for size, and `cells[1]` for aspect ratio."""
    is_counted: BoolArray
    """False for crowds, boxes without an area, and the boxes of quarantined samples."""


def compute_box_cells(samples: pa.Table) -> BoxCells:
    """Return the boxes of `samples`, which has the `BOX_COLUMNS`."""
    labels = samples["boxes"].combine_chunks()
    boxes = labels.flatten()
    rows = pc.list_parent_indices(labels).to_numpy()
    corners = [boxes.field(name).to_numpy() for name in CORNERS.names]
    x_min, y_min, x_max, y_max = corners
    classes = boxes.field("class_id").dictionary_encode()
    with np.errstate(all="ignore"):
        image_areas = samples["width"].to_numpy().astype(np.float32) * samples["height"].to_numpy()
        log_width = np.log2(x_max - x_min, dtype=np.float32)
        log_height = np.log2(y_max - y_min, dtype=np.float32)
        log_size = (log_width + log_height - np.log2(image_areas, dtype=np.float32).take(rows)) / 2
        log_ratios = np.stack([log_size, log_width - log_height])
        cells = (log_ratios * BINS_PER_DOUBLING + BIN_COUNT // 2).astype(np.int32).clip(0, BIN_COUNT - 1)
    cells += classes.indices.to_numpy() * CELLS_PER_CLASS
    cells[1] += BIN_COUNT
    is_quarantined = samples["quarantined"].to_numpy().take(rows)
    is_excluded = is_quarantined | to_bool_array(boxes.field("crowd")) | ~np.isfinite(log_size)
    return BoxCells(rows, corners, classes.dictionary.to_numpy(), cells, ~is_excluded)


def build_box_histogram(samples: pa.Table) -> pa.RecordBatch:
    """Return the cells of `samples` that have a box, as `HISTOGRAM_SCHEMA`."""
    boxes = compute_box_cells(samples)
    cells, counts = np.unique(boxes.cells.compress(boxes.is_counted, axis=1), return_counts=True)
    class_indices, class_cells = np.divmod(cells, CELLS_PER_CLASS)
    return pa.record_batch([boxes.class_ids[class_indices], class_cells, counts], schema=HISTOGRAM_SCHEMA)


def find_class_indices(values: IndexArray, class_ids: IndexArray) -> IndexArray:
    """Return the index of each of `values` in `class_ids`, or `len(class_ids)` if it is not there."""
    indices = pc.index_in(pa.array(values), pa.array(class_ids)).fill_null(len(class_ids))
    return np.asarray(indices.to_numpy(), np.int64)
