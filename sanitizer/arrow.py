"""Helpers that build, index and serialize Arrow tables, struct arrays and list arrays."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

IPC_WRITE_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
IPC_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)


def build_table(columns: dict[str, "pa.Array | pa.ChunkedArray"], schema: pa.Schema) -> pa.Table:
    """Return a table of `schema`. A field that is not in `columns` is null."""
    return pa.table(_fill_missing_fields(columns, schema, len(next(iter(columns.values())))), schema=schema)


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `table` as `schema`. The columns and nested fields that it lacks are null, and any others are dropped."""
    return pa.table(_fill_missing_fields(get_columns(table), schema, len(table)), schema=schema)


def replace_column(table: pa.Table, name: str, values: "pa.Array | pa.ChunkedArray") -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, values)


def build_struct_array(columns: dict[str, Any], struct_type: pa.StructType) -> pa.Array:
    """Return an array of `struct_type`. A field that is not in `columns` is null."""
    arrays = _fill_missing_fields(columns, struct_type, len(next(iter(columns.values()))))
    return pa.StructArray.from_arrays(arrays, fields=list(struct_type))


def _fill_missing_fields(columns: Mapping[str, Any], fields: Iterable[pa.Field], row_count: int) -> list[Any]:
    """Return an array for each of `fields`: that in `columns`, or else `row_count` nulls."""
    return [columns[field.name] if field.name in columns else pa.nulls(row_count, field.type) for field in fields]


def build_list_array(
    parent_indices: NDArray[Any], items: pa.Array, row_count: int, null_mask: NDArray[np.bool_] | None = None
) -> pa.Array:
    """Group `items` into `row_count` lists. `parent_indices` holds the row of each item, in ascending order."""
    offsets = np.searchsorted(parent_indices, np.arange(row_count + 1)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items, mask=None if null_mask is None else pa.array(null_mask))


def build_distinct_lists(
    parent_indices: Any, items: Any, row_count: int, null_mask: NDArray[np.bool_] | None = None
) -> pa.Array:
    """Like `build_list_array` for `parent_indices` in any order, but each list is sorted and has no repeat or null."""
    pairs = pa.table({"row": parent_indices, "item": items}).drop_null()
    pairs = pairs.group_by(pairs.column_names).aggregate([]).sort_by([("row", "ascending"), ("item", "ascending")])
    return build_list_array(pairs["row"].to_numpy(), pairs["item"].combine_chunks(), row_count, null_mask)


def encode_ipc(table: pa.Table) -> bytes:
    """Return `table` as a compressed Arrow stream, for scratch files: it takes half the CPU time of Parquet."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=IPC_WRITE_OPTIONS) as writer:
        writer.write_table(table)
    data: bytes = sink.getvalue().to_pybytes()
    return data


def decode_ipc(data: bytes) -> pa.Table:
    """Return the table in the Arrow stream `data`, with one chunk in each column."""
    return pa.ipc.open_stream(data, options=IPC_READ_OPTIONS).read_all().combine_chunks()


def replace_list_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Return `lists` with `items` in place of `lists.flatten()`."""
    is_null = lists.is_null().to_numpy(zero_copy_only=False)
    return build_list_array(get_list_indices(lists)[0], items, len(lists), is_null)


def map_values(keys: pa.Array, value_by_key: Mapping[Any, Any], value_type: pa.DataType) -> pa.Array:
    """Return the entry of `value_by_key` for each of `keys`, or null where it has none."""
    indices = pc.index_in(keys, pa.array(value_by_key.keys(), keys.type))
    return pa.array(value_by_key.values(), value_type).take(indices)


def count_rows_by(table: pa.Table, *columns: str) -> Counter[Any]:
    """Count the rows of `table` by the tuple of their values in `columns`."""
    groups = table.group_by(columns, use_threads=False).aggregate([([], "count_all")])
    keys = zip(*(groups[name].to_pylist() for name in columns), strict=True)
    return Counter(dict(zip(keys, groups["count_all"].to_pylist(), strict=True)))


def get_columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def get_string_bytes(strings: pa.StringArray) -> NDArray[np.uint8]:
    """Return the concatenated bytes of the nonempty array `strings`, without copying them."""
    _, offset_buffer, data = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, 4 * strings.offset)
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def get_list_indices(lists: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return, for each item of the flattened `lists`, the index of its list and its index within that list."""
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    parent_indices = np.repeat(np.arange(len(lists)), lengths)
    return parent_indices, np.arange(len(parent_indices)) - (np.cumsum(lengths) - lengths)[parent_indices]
