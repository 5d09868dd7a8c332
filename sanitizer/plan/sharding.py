"""Dividing samples into shards by content-defined chunking, so that shards stay the same as a dataset grows.

A sample ends its shard with a probability proportional to its weight, decided by a hash of its key. Shards therefore
take about equal work, and an added or changed sample alters only its own shard.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from numpy.typing import NDArray

from sanitizer.arrow import build_table, encode_ipc, get_columns, get_string_bytes
from sanitizer.codecs import IMAGE_NAME_PATTERN
from sanitizer.formats.escaping import unescape_to_uris
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.model import Shard
from sanitizer.plan.records import distribute_records
from sanitizer.schemas import PLAN, PLAN_WITH_LABELS
from sanitizer.system_resources import get_default_worker_count
from sanitizer.workspace import Workspace

SHARD_WEIGHT = 128 << 20  # the mean, in bytes
MAX_SHARD_WEIGHT = 3 * SHARD_WEIGHT
SAMPLE_WEIGHT = 32 << 10  # the fixed cost of a sample, which is added to its size in bytes
ANNOTATION_BYTE_WEIGHT = 16  # parsing and validating annotations takes about this multiple of their size in memory
ROWS_PER_BATCH = 50_000
SORTED_SAMPLES = "FROM unsorted_samples ORDER BY key, split, image"
MAX_WRITER_THREADS = 8
ESCAPED_COLUMNS = ("key", "split", "image", "label", "label_expected", "label_rival", "class_name")


def write_shards(plan: SamplePlan, workspace: Workspace) -> Iterator[Shard]:
    """Write the samples of `plan` in key order to the scratch table `planned`, and yield each shard once it is written.

    The caller may query `workspace.db` between two shards.
    """
    plan.samples.create_view("unsorted_samples")
    shards = []
    sample_ids = []
    with workspace.open_cursor() as cursor:
        batches = cursor.sql(SORTED_SAMPLES).to_arrow_reader(ROWS_PER_BATCH)
        for shard, rows in _write_in_threads(_split_into_shards(batches), workspace):
            if plan.label_records is None:
                yield shard
            else:
                shards.append(shard)
                sample_ids.append(rows["sample_id"].to_numpy().copy())  # a view would keep its whole batch in memory
    if shards and plan.label_records is not None:
        distribute_records(plan.label_records, sample_ids, workspace)
        yield from shards


def _write_in_threads(
    shard_rows: Iterator[tuple[pa.Table, int]], workspace: Workspace
) -> Iterator[tuple[Shard, pa.Table]]:
    """Write the shards of `_split_into_shards`, and yield each with its rows, in order."""
    thread_count = min(get_default_worker_count(), MAX_WRITER_THREADS)
    pending: deque[tuple[Future[Shard], pa.Table]] = deque()
    with ThreadPoolExecutor(thread_count) as executor:
        for shard_index, (rows, weight) in enumerate(shard_rows):
            pending.append((executor.submit(_write_shard, rows, weight, shard_index, workspace), rows))
            while pending and (pending[0][0].done() or len(pending) > 2 * thread_count):
                future, written_rows = pending.popleft()
                yield future.result(), written_rows
        yield from ((future.result(), rows) for future, rows in pending)


def _split_into_shards(batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[pa.Table, int]]:
    """Yield the rows and the total weight of each shard."""
    remainder: list[pa.Table] = []
    for batch in batches:
        rows = pa.concat_tables([*remainder, pa.Table.from_batches([batch])])
        weights = _compute_weights(rows)
        cumulative_weights = np.concatenate([[0], np.cumsum(weights)])
        # The rows of one key stay together, so that a file in two splits is decoded once.
        key_ends = np.flatnonzero(pc.not_equal(rows["key"][:-1], rows["key"][1:]).to_numpy()) + 1
        hash_fractions = _hash_keys(rows["key"])[key_ends - 1] / 2.0**64
        hashed_ends = key_ends[hash_fractions < weights[key_ends - 1] / SHARD_WEIGHT]
        weights_at_ends = cumulative_weights[key_ends]
        start = 0
        while True:
            hashed_end = hashed_ends[np.searchsorted(hashed_ends, start, side="right") :][:1]
            forced_end = key_ends[np.searchsorted(weights_at_ends, cumulative_weights[start] + MAX_SHARD_WEIGHT) :][:1]
            end = min([*hashed_end, *forced_end], default=None)
            if end is None:
                break
            yield rows[start:end], int(cumulative_weights[end] - cumulative_weights[start])
            start = end
        remainder = [rows[start:]]
    if remainder:
        yield remainder[0], int(_compute_weights(remainder[0]).sum())


def _hash_keys(keys: pa.ChunkedArray) -> NDArray[np.uint64]:
    """Return a hash of each key. DuckDB's `hash` may change between releases, and its MD5 is four times as slow."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, keys.cast(pa.binary()).to_numpy()), np.uint64, len(keys))


def _compute_weights(rows: pa.Table) -> NDArray[np.int64]:
    """Return the cost of reading each sample, or that of parsing its annotations if that is higher."""
    weights = np.full(len(rows), SAMPLE_WEIGHT)
    for name in {"image_size", "label_size"}.intersection(rows.column_names):
        weights += rows[name].fill_null(0).to_numpy()
    if "label_size" in rows.column_names:
        annotation_weights = ANNOTATION_BYTE_WEIGHT * rows["label_size"].fill_null(0).to_numpy()
        indices = np.flatnonzero(annotation_weights > weights)
        is_mask = pc.match_substring_regex(rows["label"].take(indices), IMAGE_NAME_PATTERN)
        indices = indices[~is_mask.fill_null(False).to_numpy()]
        weights[indices] = annotation_weights[indices]
    return weights


def _write_shard(rows: pa.Table, weight: int, shard_index: int, workspace: Workspace) -> Shard:
    columns = get_columns(rows)
    columns.update({name: unescape_to_uris(columns[name]) for name in ESCAPED_COLUMNS if name in columns})
    samples = build_table(columns, PLAN)
    encoded = encode_ipc(build_table(get_columns(samples), PLAN_WITH_LABELS))
    workspace.get_file_path("planned", shard_index, "arrows").write_bytes(encoded)
    first_key, last_key = pc.min_max(samples["key"]).as_py().values()
    first_image, last_image = pc.min_max(samples["image"]).as_py().values()
    image_range = (first_image, last_image) if first_image else None
    return Shard(shard_index, _compute_digest(samples), len(samples), weight, first_key, last_key, image_range)


def _compute_digest(samples: pa.Table) -> str:
    """Return a hash of every value in `samples`. It is the cache key of the shard's facts."""
    digest = xxhash.xxh3_128()
    for column in samples.columns:
        is_string = pa.types.is_string(column.type)
        digest.update(column.null_count.to_bytes(8, "little"))
        if column.null_count == len(column):
            continue
        if column.null_count:
            digest.update(column.is_null().to_numpy().data)
        values = column.drop_null().combine_chunks()
        digest.update((pc.binary_length(values) if is_string else values).to_numpy().tobytes())
        if is_string:
            digest.update(get_string_bytes(values).data)
    return digest.hexdigest()
