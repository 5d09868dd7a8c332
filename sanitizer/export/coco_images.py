"""Restores the source's ids and extra fields for the `images` entries of a COCO export."""

import json
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import to_bool_array
from sanitizer.export.context import ExportContext
from sanitizer.export.text import cast_to_text, join_columns
from sanitizer.parquet_io import encode_parquet
from sanitizer.schemas import TEXT

UNIQUE_IDS_QUERY = "SELECT split, count(DISTINCT id) = count(*) FROM image_ids GROUP BY split HAVING count(id) > 0"


def extract_image_metadata(rows: pa.RecordBatch) -> tuple[pa.Array, pa.Array]:
    """Return each image's source id as JSON, or null, and its other fields as `,"name": value` text."""
    ids = cast_to_text(rows["image_id"])
    fields = rows["image_fields"]
    # An id that is not an integer is stored in `image_fields`.
    needs_parsing = to_bool_array(pc.and_(ids.is_null(), fields.is_valid()))
    if needs_parsing.any():
        records = list(map(json.loads, fields.filter(needs_parsing).to_pylist()))
        parsed_ids = [json.dumps(record.pop("id")) if "id" in record else None for record in records]
        remaining_fields = [json.dumps(record) if record else None for record in records]
        ids = pc.replace_with_mask(ids, pa.array(needs_parsing), pa.array(parsed_ids, TEXT))
        fields = pc.replace_with_mask(fields, pa.array(needs_parsing), pa.array(remaining_fields, TEXT))
    return ids, join_columns(",", pc.utf8_slice_codeunits(fields, 1, -1)).fill_null("")


def find_splits_with_unique_ids(context: ExportContext) -> set[str | None]:
    """Return the splits in which every image has a unique source id. Warn if any other split has ids."""
    workspace = context.workspace
    file_indices = count()
    for partition in context.run.parts("manifest", ["split", "image_id", "image_fields"]):
        for rows in partition.to_batches():
            ids = pa.table({"split": rows["split"], "id": extract_image_metadata(rows)[0]})
            workspace.get_file_path("image_ids", next(file_indices)).write_bytes(encode_parquet(ids, "lz4"))
    workspace.attach_table("image_ids")
    is_unique = dict(workspace.db.execute(UNIQUE_IDS_QUERY).fetchall())
    if not all(is_unique.values()):
        message = "The images of a split were renumbered, because some of their ids are absent or repeated."
        context.warnings.add_warning("image-ids-renumbered", message)
    return {split for split in is_unique if is_unique[split]}
