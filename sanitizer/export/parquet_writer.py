"""Writing one Parquet shard of a Hugging Face dataset."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sanitizer.formats.containers import LOCATION_COLUMNS, read_verified_file

IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
MAX_ROW_GROUP_ROWS = 100  # as `datasets` writes images
MAX_ROW_GROUP_BYTES = 64 << 20


def write_shard(rows: pa.Table, images: Iterator[bytes], path: Path) -> None:
    """Implement `ShardWriter` for the rows of `HuggingFaceExporter`."""
    label_fields = [field for field in rows.schema if field.name not in (*LOCATION_COLUMNS, "file_name", "shard")]
    fields = [field.with_type(IMAGE_TYPE) if field.name == "target" else field for field in label_fields]
    schema = pa.schema([("image", IMAGE_TYPE), *fields], rows.schema.metadata)
    group_size = min(max(MAX_ROW_GROUP_BYTES // pc.max(rows["size_bytes"]).as_py(), 1), MAX_ROW_GROUP_ROWS)
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_page_checksum": True}
    with pq.ParquetWriter(path, schema, **options) as writer:
        for start in range(0, len(rows), group_size):
            group = rows.slice(start, group_size)
            columns = {field.name: group[field.name] for field in label_fields}
            contents = zip(islice(images, len(group)), group["file_name"].to_pylist(), strict=True)
            columns["image"] = pa.array(contents, IMAGE_TYPE)
            if "target" in columns:
                columns["target"] = pa.array(map(_read_target, group["target"].to_pylist()), IMAGE_TYPE)
            writer.write_table(pa.table(columns, schema))


def _read_target(target: dict[str, Any]) -> tuple[bytes, str] | None:
    if not target["digest"]:
        return None
    return read_verified_file(target["uri"], target["digest"]), target["uri"].rpartition("/")[2]
