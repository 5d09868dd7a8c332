"""The counts of one validated chunk, from which dataset rules, gates and the report work without reading samples."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from sanitizer.parquet_io import encode_parquet
from sanitizer.rules.batch import Batch
from sanitizer.rules.conventions import count_box_fits
from sanitizer.rules.image_classes import has_image_label
from sanitizer.rules.targets import get_mask_classes
from sanitizer.schemas import CLASS_COUNTS, SAMPLE_COUNTS

COUNT_TABLES = ("class_counts", "sample_counts", "box_fits")
CONTENT_HASH_BITS = 44  # so that the sum over a chunk fits in 64 bits


def encode_counts(batch: Batch, samples: pa.Table) -> bytes:
    """Return a Parquet file of one row, with the rows of each of `COUNT_TABLES` as a list in the column of its name."""
    tables = [_count_classes(batch, samples), count_samples(samples), count_box_fits(batch)]
    lists = [pa.ListArray.from_arrays([0, len(table)], table.to_struct_array().combine_chunks()) for table in tables]
    return encode_parquet(pa.table(lists, COUNT_TABLES))


def count_samples(samples: pa.Table) -> pa.Table:
    """Return the `SAMPLE_COUNTS` of the `VALIDATED` table `samples`."""
    has_image = samples["size_bytes"].is_valid()
    contents = pc.coalesce(samples["digest"], samples["image"], "").cast(pa.binary()).to_pylist()
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64, len(contents))
    values = {
        "labeled": has_image_label(samples),
        "images": has_image,
        "unlabeled_images": pc.and_(has_image, samples["label_missing"].fill_null(False)),
        "content_hash": pc.if_else(has_image, (hashes >> np.uint64(64 - CONTENT_HASH_BITS)).astype(np.int64), 0),
    }
    rows = pa.table({"split": samples["split"], "class_id": samples["class_id"], **values})
    aggregates = [([], "count_all"), *((name, "sum") for name in values)]
    counts = rows.group_by(["split", "class_id"], use_threads=False).aggregate(aggregates)
    counts = counts.rename_columns({"count_all": "samples"} | {f"{name}_sum": name for name in values})
    return counts.select(SAMPLE_COUNTS.names).cast(SAMPLE_COUNTS)


def _count_classes(batch: Batch, samples: pa.Table) -> pa.Table:
    """Return the batch's `CLASS_COUNTS`. A mask or a multi-label sample counts as one box for each of its classes."""
    if batch.dataset.targets and not batch.dataset.box_format:
        sample_indices, class_ids = get_mask_classes(batch)
        is_crowd = np.zeros(len(sample_indices), bool)
    else:
        sample_indices = batch.boxes.sample_index
        class_ids = batch.boxes.class_id
        is_crowd = batch.boxes.get_flag("crowd")
    class_lists = samples["class_ids"].combine_chunks()
    if listed_count := len(class_lists.flatten()):
        sample_indices = np.append(sample_indices, pc.list_parent_indices(class_lists))
        class_ids = np.append(class_ids, class_lists.flatten())
        is_crowd = np.append(is_crowd, np.zeros(listed_count, bool))
    has_class = ~np.isnan(class_ids)
    splits = batch["split"].dictionary_encode().take(sample_indices[has_class])
    rows = pa.table({"split": splits, "class_id": class_ids[has_class], "crowd": is_crowd[has_class]})
    counts = rows.group_by(["split", "class_id"], use_threads=False).aggregate([([], "count_all"), ("crowd", "sum")])
    counts = counts.rename_columns({"count_all": "boxes", "crowd_sum": "crowds"})
    return counts.select(CLASS_COUNTS.names).cast(CLASS_COUNTS)
