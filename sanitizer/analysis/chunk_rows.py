"""Fetching a few rows from the chunks' files of samples. Only the chunks that have one of them are read."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sanitizer.analysis.task_runner import TaskRunner
from sanitizer.arrays import IndexArray
from sanitizer.schemas import SAMPLES_PER_CHUNK
from sanitizer.storage.output import OutputDirectory
from sanitizer.storage.state_files import read_state_file


def read_columns(output: OutputDirectory, samples_path: str, columns: Sequence[str]) -> pa.Table:
    file = pq.ParquetFile(pa.BufferReader(read_state_file(output, samples_path)), pre_buffer=False)
    return file.read(columns, use_threads=False)


def read_rows(output: OutputDirectory, samples_path: str, rows: IndexArray, columns: Sequence[str]) -> pa.Table:
    return read_columns(output, samples_path, columns).take(rows)


def fetch_samples(
    runner: TaskRunner, sample_ids: IndexArray, function: Callable[..., pa.Table], *arguments: Any
) -> pa.Table:
    """Concatenate `function(output, samples_path, rows, *arguments)` for the chunks of `sample_ids`.

    `sample_ids` are ascending, and there is at least one.
    """
    rows_by_position = group_rows_by_chunk(sample_ids)

    def build_arguments(position: int) -> tuple[Any, ...]:
        return runner.chunks[position].samples_path, rows_by_position[position], *arguments

    tables = dict(runner.map_cached(function, rows_by_position, build_arguments))
    return pa.concat_tables(tables[position] for position in rows_by_position)


def group_rows_by_chunk(sample_ids: IndexArray) -> dict[int, IndexArray]:
    """Map the position of each chunk that has one of the ascending `sample_ids` to their rows in it."""
    rows = sample_ids % SAMPLES_PER_CHUNK
    return {position: rows[selection] for position, selection in split_by_chunk(sample_ids).items()}


def split_by_chunk(sample_ids: IndexArray) -> dict[int, slice]:
    """Map the position of each chunk that has one of the ascending `sample_ids` to its slice of them."""
    positions = sample_ids // SAMPLES_PER_CHUNK
    starts = np.flatnonzero(np.diff(positions, prepend=-1)).tolist()
    return {int(positions[start]): slice(start, end) for start, end in pairwise([*starts, len(sample_ids)])}
