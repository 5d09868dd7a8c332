"""Converting Arrow tables to and from Parquet bytes."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from sanitizer.arrow import conform_table

DICTIONARY_COLUMNS = ["split", "codec", "class_name", "rule", "action", "label_reader", "source"]
DICTIONARY_COLUMNS += ["boxes.list.element.class_name"]


def encode_parquet(table: pa.Table, compression: str = "zstd", metadata: Mapping[bytes, bytes] | None = None) -> bytes:
    if metadata:
        table = table.replace_schema_metadata(metadata)
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, compression=compression, use_dictionary=DICTIONARY_COLUMNS, write_statistics=["key", "sample"]
    )
    data: bytes = sink.getvalue().to_pybytes()
    return data


def decode_parquet(files: Sequence[bytes], schema: pa.Schema) -> pa.Table:
    """Concatenate the Parquet `files` into one table of `schema`, with one chunk in each column.

    A column or nested field that a file lacks is null.
    """
    tables = [conform_table(pq.ParquetFile(pa.BufferReader(file)).read(use_threads=False), schema) for file in files]
    return pa.concat_tables(tables or [schema.empty_table()]).combine_chunks()


def get_box_column_paths(*fields: str) -> list[str]:
    """Return the Parquet column paths of `fields` in `boxes`, so that readers skip the large polygons and masks."""
    return [f"boxes.list.element.{field}" for field in fields]
