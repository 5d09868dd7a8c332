"""The batches of columns that all table files are read as.

A cell is held as JSON text, because one column of a JSON Lines file can have values of several types.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from sanitizer.arrays import BoolArray, IndexArray
from sanitizer.errors import UsageError
from sanitizer.formats.json_columns import evaluate_columns

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SAMPLE_ROW_COUNT = 1000
JSON_SCALAR_TYPES = (pa.null(), pa.bool_(), pa.float32(), pa.float64(), pa.string(), pa.large_string())


class RowBatch(NamedTuple):
    """Consecutive rows of a table."""

    row_numbers: IndexArray
    """The 1-based line or row number of each row."""
    cells: dict[str, pa.Array]
    """The JSON text of the cells of each role; `null` where a row has no such cell."""
    is_complete: BoolArray
    """False where a row has fewer cells than the header, or more that are not empty."""
    errors: pa.Array
    """The message for each row that is unreadable, and null for the others."""


BatchReader = Callable[[Mapping[str, int], "DuckDBPyConnection"], Iterator[RowBatch]]
"""Read the rows of a table, given the column index of each role."""


class TableFile(NamedTuple):
    """An open file, whose `read_batches` can be called once."""

    column_names: list[str]
    first_rows: Sequence[Sequence[Any]]
    """The cells of up to `SAMPLE_ROW_COUNT` rows, from which the kind of a column is inferred."""
    read_batches: BatchReader


def encode_cells(columns: Mapping[str, pa.Array], db: "DuckDBPyConnection") -> dict[str, pa.Array]:
    """Return each of `columns` as JSON text. A value without a JSON type, such as a decimal, becomes its `str`."""
    native = {role: column for role, column in columns.items() if _has_json_type(column.type)}
    expressions = [f"""coalesce(to_json("{role}")::TEXT, 'null')""" for role in native]
    encoded = dict(zip(native, evaluate_columns(expressions, native, db), strict=True)) if native else {}
    for role in columns.keys() - native.keys():
        encoded[role] = pa.array([json.dumps(cell, default=str) for cell in columns[role].to_pylist()], pa.string())
    return encoded


def _has_json_type(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return all(_has_json_type(field.type) for field in data_type)
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.DictionaryType):
        return _has_json_type(data_type.value_type)
    return pa.types.is_integer(data_type) or data_type in JSON_SCALAR_TYPES


def build_embedded_images_error(column_name: str) -> UsageError:
    return UsageError(f"the column {column_name} holds images themselves; for Parquet, try --format huggingface")
