"""Finding boxes whose size or aspect ratio is far outside the usual range of their class.

The histograms in the index files give the usual ranges. Only a chunk that has a box outside them is read.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sanitizer.analysis.box_cells import (
    BIN_COUNT,
    BINS_PER_DOUBLING,
    BOX_COLUMNS,
    CELLS_PER_CLASS,
    compute_box_cells,
    find_class_indices,
)
from sanitizer.analysis.chunk_index import read_index_files
from sanitizer.analysis.chunk_rows import read_columns
from sanitizer.analysis.context import DatasetContext
from sanitizer.analysis.task_runner import TaskRunner
from sanitizer.arrays import FloatArray, IndexArray
from sanitizer.schemas import CORNERS, SAMPLES_PER_CHUNK
from sanitizer.storage.output import OutputDirectory

MIN_CLASS_BOXES = 50  # a class with fewer has no usual range
TAIL_FRACTION = 0.05  # of the boxes of a class, on each side of its usual range
SMALL, LARGE, TALL, WIDE = range(4)
KIND_DESCRIPTIONS = np.array(["smaller", "larger", "taller in shape", "wider in shape"], object)
EDGE_MARGIN_PIXELS = 1.5
MIN_CHUNKS_PER_TASK = 8
OUTLIERS_SCHEMA = pa.schema([("row", pa.int64()), ("class_id", pa.int64()), ("kind", pa.int8()), *CORNERS])

CellKinds = NDArray[np.int8]
"""For each cell, `SMALL`, `LARGE`, `TALL` or `WIDE` if a box in it is an outlier, or else -1."""


class Outliers(NamedTuple):
    """One entry for each outlier box. `descriptions` are from `KIND_DESCRIPTIONS`."""

    sample_ids: IndexArray
    class_ids: IndexArray
    descriptions: NDArray[np.object_]
    corners: FloatArray


class _OutlierCells(NamedTuple):
    """One entry for each cell in which one chunk has an outlier. Other chunks rarely change these."""

    class_ids: IndexArray
    class_cells: IndexArray
    kinds: CellKinds


def find_outliers(context: DatasetContext, runner: TaskRunner) -> Outliers:
    cells_by_position = _find_outlier_cells(context, runner)

    def build_arguments(position: int) -> tuple[Any, ...]:
        return runner.chunks[position].samples_path, cells_by_position[position]

    tables = dict(sorted(runner.map_cached(_select_outliers, cells_by_position, build_arguments)))
    outliers = pa.concat_tables([OUTLIERS_SCHEMA.empty_table(), *tables.values()])
    positions = np.repeat(np.array(list(tables), np.int64), [len(table) for table in tables.values()])
    return Outliers(
        sample_ids=positions * SAMPLES_PER_CHUNK + outliers["row"].to_numpy(),
        class_ids=outliers["class_id"].to_numpy(),
        descriptions=KIND_DESCRIPTIONS[outliers["kind"].to_numpy()],
        corners=np.stack([outliers[name].to_numpy() for name in CORNERS.names], axis=1),
    )


def _find_outlier_cells(context: DatasetContext, runner: TaskRunner) -> dict[int, _OutlierCells]:
    """Return the outlier cells of each chunk that has any, by the chunk's position."""
    query = f"""SELECT try_cast(class_id AS BIGINT) AS id FROM class_counts WHERE id = class_id
                GROUP BY 1 HAVING sum(boxes) >= {MIN_CLASS_BOXES} ORDER BY 1"""
    class_ids = np.array(context.db.execute(query).fetchall() if context.dataset.box_format else [], np.int64).ravel()
    if not len(class_ids):
        return {}
    batch_size = max(MIN_CHUNKS_PER_TASK, -(-len(runner.chunks) // runner.worker_count))
    starts = range(0, len(runner.chunks), batch_size)

    def build_arguments(start: int) -> tuple[Any, ...]:
        return runner.output, runner.index_paths[start : start + batch_size], class_ids

    histograms = np.zeros((len(class_ids) + 1) * CELLS_PER_CLASS, np.int64)
    for _, batch_histograms in runner.map(_sum_histograms, starts, build_arguments):
        histograms += batch_histograms
    cell_kinds = _classify_cells(histograms.reshape(-1, 2, BIN_COUNT), context.settings.thresholds.outlier_factor)
    if not histograms[cell_kinds >= 0].any():
        return {}
    batches = runner.map(_select_cells, starts, lambda start: (*build_arguments(start), cell_kinds))
    return {start + offset: cells for start, batch in batches for offset, cells in batch.items()}


def _read_histograms(
    output: OutputDirectory, index_paths: Sequence[str], class_ids: IndexArray
) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yield the cells and box counts of each index file. All classes not in `class_ids` share one extra class."""
    for _, histogram in read_index_files(output, index_paths):
        class_indices = find_class_indices(histogram["class_id"].to_numpy(), class_ids)
        yield class_indices * CELLS_PER_CLASS + histogram["class_cell"].to_numpy(), histogram["box_count"].to_numpy()


def _sum_histograms(output: OutputDirectory, index_paths: Sequence[str], class_ids: IndexArray) -> IndexArray:
    histograms = np.zeros((len(class_ids) + 1) * CELLS_PER_CLASS, np.int64)
    for cells, box_counts in _read_histograms(output, index_paths, class_ids):
        np.add.at(histograms, cells, box_counts)
    return histograms


def _classify_cells(histograms: IndexArray, outlier_factor: float) -> CellKinds:
    cumulative = histograms.cumsum(axis=-1)
    totals = cumulative[..., -1:]
    low_bins = (cumulative < TAIL_FRACTION * totals).sum(axis=-1, keepdims=True)
    high_bins = (cumulative < (1 - TAIL_FRACTION) * totals).sum(axis=-1, keepdims=True)
    margin = np.log2(outlier_factor) * BINS_PER_DOUBLING
    bins = np.arange(BIN_COUNT)
    conditions = [totals < MIN_CLASS_BOXES, bins < low_bins - margin, bins > high_bins + margin]
    kinds = np.select(conditions, [-1, np.array([[SMALL], [TALL]]), np.array([[LARGE], [WIDE]])], -1)
    kinds[-1] = -1  # the extra class
    return kinds.ravel().astype(np.int8)


def _select_cells(
    output: OutputDirectory, index_paths: Sequence[str], class_ids: IndexArray, cell_kinds: CellKinds
) -> dict[int, _OutlierCells]:
    """Return the outlier cells of each of `index_paths` that has any, by its index."""
    cells_by_index = {}
    for index, (cells, _) in enumerate(_read_histograms(output, index_paths, class_ids)):
        outlier_cells = cells[cell_kinds[cells] >= 0]
        if len(outlier_cells):
            class_indices, class_cells = np.divmod(outlier_cells, CELLS_PER_CLASS)
            cells_by_index[index] = _OutlierCells(class_ids[class_indices], class_cells, cell_kinds[outlier_cells])
    return cells_by_index


def _select_outliers(output: OutputDirectory, samples_path: str, outlier_cells: _OutlierCells) -> pa.Table:
    """Return the outliers of one chunk as `OUTLIERS_SCHEMA`."""
    samples = read_columns(output, samples_path, BOX_COLUMNS)
    boxes = compute_box_cells(samples)
    cell_kinds = np.full((len(boxes.class_ids), CELLS_PER_CLASS), -1, np.int8)
    class_indices = find_class_indices(outlier_cells.class_ids, boxes.class_ids)
    cell_kinds[class_indices, outlier_cells.class_cells] = outlier_cells.kinds
    size_kinds, aspect_kinds = cell_kinds.take(boxes.cells)
    kinds = np.where(size_kinds >= 0, size_kinds, aspect_kinds)
    candidates = np.flatnonzero((kinds >= 0) & boxes.is_counted)
    corners = np.stack([corner[candidates] for corner in boxes.corners], axis=1)
    rows = boxes.rows[candidates]
    image_sizes = np.stack([samples[side].to_numpy()[rows] for side in ("width", "height")], axis=1)
    # An object that the image's edge cuts off can be arbitrarily small or thin.
    touches_edge = (corners[:, :2] <= EDGE_MARGIN_PIXELS) | (corners[:, 2:] >= image_sizes - EDGE_MARGIN_PIXELS)
    is_outlier = ~touches_edge.any(axis=1) | (kinds[candidates] == LARGE)
    class_ids = boxes.class_ids[boxes.cells[0, candidates] // CELLS_PER_CLASS]
    return pa.table([rows, class_ids, kinds[candidates], *corners.T], schema=OUTLIERS_SCHEMA).filter(is_outlier)
