"""Comparing the labels of pairs of samples, regardless of the order of their rows and of rounding."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from sanitizer.analysis.chunk_rows import fetch_samples, read_rows
from sanitizer.analysis.task_runner import TaskRunner
from sanitizer.arrays import BoolArray, FloatArray, IndexArray, sort_unique
from sanitizer.arrow import build_list_array, get_list_indices, replace_column
from sanitizer.parquet_io import get_box_column_paths
from sanitizer.schemas import CORNERS
from sanitizer.storage.output import OutputDirectory

TOLERANCE_PIXELS = 1
IMAGE_LEVEL_COLUMNS = ["class_id", "class_name", "class_ids", "mask_digest"]
SHAPE_FIELDS = ("polygon", "keypoints")


class SampleLabels:
    """The labels of the samples with the ascending `sample_ids`. `compare_shapes` includes the `SHAPE_FIELDS`."""

    def __init__(self, runner: TaskRunner, sample_ids: IndexArray, compare_shapes: bool) -> None:
        self._sample_ids = sample_ids
        self._fields = ["class_id", *CORNERS.names, *(SHAPE_FIELDS if compare_shapes else ())]
        self._labels = fetch_samples(runner, sample_ids, _read_labels, self._fields)

    def find_differences(self, left_ids: IndexArray, right_ids: IndexArray) -> BoolArray:
        """Return, for each pair of sample ids, whether the labels differ."""
        left = np.searchsorted(self._sample_ids, left_ids)
        right = np.searchsorted(self._sample_ids, right_ids)
        box_counts = pc.list_value_length(self._labels["boxes"]).to_numpy().astype(np.int64)
        differs = box_counts[left] != box_counts[right]
        for name in IMAGE_LEVEL_COLUMNS:
            column = self._labels[name].cast(pa.large_string()).combine_chunks()
            codes = column.dictionary_encode().indices.fill_null(-1).to_numpy()
            differs |= codes[left] != codes[right]

        # The remaining pairs have equally many boxes, which are compared one by one.
        compared_counts = np.where(differs, 0, box_counts[left])
        pair_indices = np.repeat(np.arange(len(left)), compared_counts)
        offsets = np.arange(len(pair_indices)) - (np.cumsum(compared_counts) - compared_counts)[pair_indices]
        box_starts = np.cumsum(box_counts) - box_counts
        left_boxes = box_starts[left[pair_indices]] + offsets
        right_boxes = box_starts[right[pair_indices]] + offsets
        boxes = pc.list_flatten(self._labels["boxes"])
        for field in self._fields:
            values = pc.struct_field(boxes, field).to_numpy()
            tolerance = 0 if field == "class_id" else TOLERANCE_PIXELS
            differs[pair_indices[np.abs(values[left_boxes] - values[right_boxes]) > tolerance]] = True
        return np.asarray(differs)


def find_caption_differences(runner: TaskRunner, left_ids: IndexArray, right_ids: IndexArray) -> BoolArray:
    """Return, for each of one or more pairs of sample ids, whether the captions differ."""
    sample_ids = sort_unique(np.concatenate([left_ids, right_ids]))
    digests = fetch_samples(runner, sample_ids, _hash_captions)["digest"].to_numpy()
    return np.asarray(digests[np.searchsorted(sample_ids, left_ids)] != digests[np.searchsorted(sample_ids, right_ids)])


def _hash_captions(output: OutputDirectory, samples_path: str, rows: IndexArray) -> pa.Table:
    samples = read_rows(output, samples_path, rows, ["caption", "other_captions"])
    others = pc.binary_join(samples["other_captions"], "\0")
    texts = pc.binary_join_element_wise(samples["caption"], others, "\0", null_handling="replace")
    return pa.table(
        {"digest": np.fromiter(map(xxhash.xxh3_64_intdigest, texts.cast(pa.binary()).to_pylist()), np.uint64)}
    )


def _read_labels(output: OutputDirectory, samples_path: str, rows: IndexArray, fields: list[str]) -> pa.Table:
    """Return the `IMAGE_LEVEL_COLUMNS` of `rows`, and as `boxes` the result of `_sort_box_fields`."""
    samples = read_rows(output, samples_path, rows, [*IMAGE_LEVEL_COLUMNS, *get_box_column_paths(*fields)])
    class_ids = pc.binary_join(samples["class_ids"].cast(pa.list_(pa.string())), " ")  # they are in ascending order
    samples = replace_column(samples, "class_ids", class_ids)
    boxes = _sort_box_fields(samples["boxes"].combine_chunks(), fields)
    return samples.select(IMAGE_LEVEL_COLUMNS).append_column("boxes", boxes)


def _sort_box_fields(labels: pa.Array, fields: list[str]) -> pa.Array:
    """Return `labels` with one float for each of a box's `fields`, the first of which is the class.

    Each field is sorted on its own within a label and a class, so that rounding cannot change which boxes pair up.
    """
    boxes = labels.flatten()
    parent_indices = pc.list_parent_indices(labels).to_numpy()
    columns = [_reduce_to_floats(boxes.field(field)) for field in fields]
    order = np.lexsort([columns[0], parent_indices])
    columns = [column[order] for column in columns]
    is_group_start = np.ones(len(order) + 1, bool)
    is_group_start[1:-1] = (np.diff(parent_indices) != 0) | (np.diff(columns[0]) != 0)
    tied = np.flatnonzero(~is_group_start[:-1] | ~is_group_start[1:])  # the boxes that share a label and a class
    groups = np.cumsum(is_group_start[tied])
    for column in columns[1:]:
        column[tied] = column[tied[np.lexsort([column[tied], groups])]]
    sorted_boxes = pa.StructArray.from_arrays(columns, fields)
    return build_list_array(parent_indices, sorted_boxes, len(labels))


def _reduce_to_floats(values: pa.Array) -> FloatArray:
    """Return one float for each value. A list becomes a weighted sum, which depends on the order of its items."""
    if not pa.types.is_list(values.type):
        return np.asarray(values.to_numpy(zero_copy_only=False), np.float64)
    parent_indices, item_indices = get_list_indices(values)
    weighted = _reduce_to_floats(values.flatten()) * np.cos(item_indices)
    return np.bincount(parent_indices, weighted, len(values)).astype(np.float64)
