"""Parses the regular files of a whitespace-separated format with a few Arrow calls, and any others one by one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sanitizer.arrays import to_bool_array
from sanitizer.arrow import build_list_array, build_struct_array, build_table
from sanitizer.formats.label_problems import ProblemCollector
from sanitizer.formats.labeling import shapes
from sanitizer.schemas import ANNOTATION, LABEL_FACTS

NUMBER = r"-?[0-9]{1,9}(?:\.[0-9]{1,20})?"  # always finite
CLASS_NAME = r"[A-Za-z][A-Za-z0-9_-]*"


class RowLayout(NamedTuple):
    """The lines of a regular file, all of which the format's `add_label` accepts."""

    row_pattern: str
    """Matches a line whose fields are separated by single spaces."""
    build_fields: Callable[[pa.Array], dict[str, Any]]
    """Return fields of `ANNOTATION`, given the list of fields of each line."""
    header_pattern: str = ""
    """Matches the lines before the rows, each of which has a colon."""


def parse_labels(
    contents: Sequence[bytes], add_label: shapes.AddLabel, options: shapes.ParseOptions, layout: RowLayout
) -> pa.Table:
    """Return the result of `shapes.parse_labels`."""
    texts = pa.array(contents, pa.large_binary())
    pattern = rf"\A{layout.header_pattern}(?:{layout.row_pattern} ?(?:\r?\n|\z))*\z"
    is_regular = to_bool_array(pc.match_substring_regex(texts, pattern))
    tables = [
        _parse_regular_files(texts.filter(is_regular).view(pa.large_string()), layout),
        shapes.parse_labels(texts.filter(~is_regular).to_pylist(), add_label, options),
    ]
    return pa.concat_tables(tables).take(np.argsort(np.argsort(~is_regular, kind="stable")))


def _parse_regular_files(texts: pa.Array, layout: RowLayout) -> pa.Table:
    lines_by_file = pc.split_pattern(texts, "\n")
    lines = pc.ascii_trim_whitespace(lines_by_file.flatten())
    is_row = (pc.binary_length(lines).to_numpy() > 0) & ~to_bool_array(pc.match_substring(lines, ":"))
    file_indices = pc.list_parent_indices(lines_by_file).to_numpy()[is_row]
    line_numbers = np.flatnonzero(is_row) - lines_by_file.offsets.to_numpy()[file_indices] + 1
    fields = layout.build_fields(pc.split_pattern(lines.filter(is_row).cast(pa.string()), " "))
    fields |= {"line": pa.array(line_numbers, pa.int32()), "class_id": pa.array(np.full(len(line_numbers), np.nan))}
    columns = {
        "annotations": build_list_array(file_indices, build_struct_array(fields, ANNOTATION), len(texts)),
        "label_problems": ProblemCollector().build_array(len(texts)),
    }
    return build_table(columns, LABEL_FACTS)


def parse_number_columns(rows: pa.Array, start: int, stop: int) -> NDArray[np.float64]:
    """Return a matrix of the fields of `rows` from index `start` to before `stop`."""
    numbers: NDArray[np.float64] = pc.list_slice(rows, start, stop).flatten().cast(pa.float64()).to_numpy()
    return numbers.reshape(-1, stop - start)


def build_row_lists(matrix: NDArray[np.float64]) -> pa.Array:
    """Return a list of numbers for each row of `matrix`."""
    return pa.ListArray.from_arrays(np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1], matrix.ravel())
