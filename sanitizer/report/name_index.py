"""Builds the compressed list of samples with which the page's search tells a clean file from an unknown name."""

import zlib
from base64 import b64encode

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.runs.published import PublishedTables
from sanitizer.runs.tables import STATUS_BY_TABLE

MAX_INDEXED_SAMPLES = 50_000
MAX_TABLE_BYTES = 32 << 20  # uncompressed
MAX_INDEX_BYTES = 1_500_000  # compressed
COMPRESSION_LEVEL = 3
FIELD_COUNT = 6
TERMINATOR = "\0"  # no file name contains it
# The tables in order of priority. assets/search.js reads the columns by position.
COLUMNS_BY_TABLE = {
    "quarantine": ["key", "split", "image", "label", "rules", "decision"],
    "unverified": ["key", "split", "image", "label"],
    "manifest": ["key", "split", "image", "label", "warnings", "decision"],
}


def build_name_index(tables: PublishedTables) -> dict[str, str]:
    """Return the result of `_encode_rows` for each table, deflated and in Base64, by the status of its samples.

    A table that exceeds the remaining limits is omitted entirely, so that search knows which statuses it can rule out.
    """
    index = {}
    remaining_samples = MAX_INDEXED_SAMPLES
    remaining_bytes = MAX_INDEX_BYTES
    for name, columns in COLUMNS_BY_TABLE.items():
        row_count = sum(partition.row_counts[name] for partition in tables.partitions)
        if not 0 < row_count <= remaining_samples:
            continue
        table = pa.concat_tables(tables.iter_tables(name, columns))
        if table.nbytes > MAX_TABLE_BYTES:
            continue
        content = zlib.compress(_encode_rows(table), COMPRESSION_LEVEL)
        if len(content) <= remaining_bytes:
            index[str(STATUS_BY_TABLE[name])] = b64encode(content).decode()
            remaining_samples -= row_count
            remaining_bytes -= len(content)
    return index


def _encode_rows(table: pa.Table) -> bytes:
    """Return `FIELD_COUNT` fields for each row, each followed by `TERMINATOR`. Null is empty; spaces separate rules."""
    columns = (pc.binary_join(column, " ") if pa.types.is_list(column.type) else column for column in table.columns)
    fields = [pc.replace_substring(column, TERMINATOR, "\N{REPLACEMENT CHARACTER}") for column in columns]
    padding = [""] * (FIELD_COUNT - len(fields) + 1)
    rows = pc.binary_join_element_wise(*fields, *padding, TERMINATOR, null_handling="replace")
    return b"".join(rows.cast(pa.binary()).to_pylist())
