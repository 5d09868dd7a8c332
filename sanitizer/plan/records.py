"""Distributing the label records of documents to the shards of their samples."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sanitizer.arrow import build_list_array, build_table, decode_ipc, encode_ipc, get_columns
from sanitizer.formats.labels import FIELD_SEPARATOR, RECORD_SEPARATOR
from sanitizer.schemas import PLAN_WITH_LABELS
from sanitizer.workspace import Workspace

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

RECORDS_PER_BATCH = 2048
BUFFER_BYTES = 16 << 20
LOCATED_RECORDS = f"""
SELECT shard_index, row_index, record_number,
    concat_ws('{FIELD_SEPARATOR}', record_number, has_duplicate_id, text) AS record
FROM label_records JOIN sample_locations USING (sample_id)
"""


def distribute_records(
    label_records: "DuckDBPyRelation", sample_ids: Sequence[NDArray[np.int64]], workspace: Workspace
) -> None:
    """Fill in `label_content` of the scratch table `planned`. `sample_ids` has the `sample_id` column of each shard.

    The records pass through a scratch file for each shard, so only those of one shard are in memory for sorting.
    """
    row_counts = [len(shard_ids) for shard_ids in sample_ids]
    locations = {
        "sample_id": np.concatenate(sample_ids),
        "shard_index": np.repeat(np.arange(len(row_counts), dtype=np.int32), row_counts),
        "row_index": np.concatenate([np.arange(row_count, dtype=np.int32) for row_count in row_counts]),
    }
    workspace.db.register("sample_locations", pa.table(locations))
    label_records.create_view("label_records")
    batches = workspace.db.sql(LOCATED_RECORDS).to_arrow_reader(RECORDS_PER_BATCH)
    record_paths = [workspace.get_file_path("records", index, "arrows") for index in range(len(row_counts))]
    for buffered in _merge_batches(batches):
        _append_by_shard(buffered, record_paths)
    workspace.db.unregister("sample_locations")
    for shard_index, path in enumerate(record_paths):
        if path.exists():
            records = pa.ipc.open_stream(path.read_bytes()).read_all()
            path.unlink()
            _write_label_content(records, workspace.get_file_path("planned", shard_index, "arrows"))


def _merge_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield the rows of `batches` in batches of about `BUFFER_BYTES`."""
    buffered = []
    size_bytes = 0
    for batch in batches:
        buffered.append(batch)
        size_bytes += batch.nbytes
        if size_bytes >= BUFFER_BYTES:
            yield pa.concat_batches(buffered)
            buffered = []
            size_bytes = 0
    if buffered:
        yield pa.concat_batches(buffered)


def _append_by_shard(records: pa.RecordBatch, record_paths: Sequence[Path]) -> None:
    """Append each of `records` to the Arrow stream at the path of its shard."""
    shard_indices = records["shard_index"].to_numpy()
    order = np.argsort(shard_indices, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(shard_indices[order])) + 1):
        with record_paths[shard_indices[rows[0]]].open("ab") as file:
            if not file.tell():
                file.write(records.schema.serialize())
            file.write(records.take(rows).serialize())


def _write_label_content(records: pa.Table, shard_path: Path) -> None:
    """Join the `records` of each row of the planned shard at `shard_path`, in the order of their numbers."""
    shard = decode_ipc(shard_path.read_bytes())
    order = np.lexsort([records["record_number"].to_numpy(), records["row_index"].to_numpy()])
    texts = records["record"].cast(pa.large_string()).take(order).combine_chunks()
    labels = build_list_array(records["row_index"].to_numpy()[order], texts, len(shard))
    label_content = pc.binary_join(labels, pa.scalar(RECORD_SEPARATOR, pa.large_string()))
    columns = get_columns(shard) | {"label_content": label_content}
    shard_path.write_bytes(encode_ipc(build_table(columns, PLAN_WITH_LABELS)))
