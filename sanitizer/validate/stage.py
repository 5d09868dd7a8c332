"""The driver's side of validation: sends the partitions that have no cached result to the workers, in chunks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

from sanitizer.codecs import compute_digest
from sanitizer.config import Gates, Settings
from sanitizer.executors.pool import Pool
from sanitizer.formats.dataset import Dataset
from sanitizer.model import Decision, FactsFile, ValidatedChunk, ValidatedPartition
from sanitizer.plugins.custom_rules import PreparedRule
from sanitizer.progress import ProgressReporter
from sanitizer.storage.output import OutputDirectory
from sanitizer.storage.state_files import VALIDATED_DIRECTORY
from sanitizer.storage.task_cache import TaskCache
from sanitizer.validate.chunk import validate_chunk
from sanitizer.validate.decision_matching import DecisionIndex
from sanitizer.validate.partitioning import divide_into_chunks, group_into_partitions

TASKS_PER_WORKER = 2


class _ChunkTask(NamedTuple):
    partition_key: str
    chunk_index: int
    """The position of the chunk in its partition."""
    files: list[FactsFile]
    decisions: list[Decision]

    def compute_decisions_digest(self) -> str:
        return compute_digest(ascii(self.decisions).encode())


class _StoredChunk(NamedTuple):
    """One item of a partition's cached result."""

    file_count: int
    decisions_digest: str
    chunk: list[Any]


def validate_dataset(
    dataset: Dataset,
    facts_files: Sequence[FactsFile],
    settings: Settings,
    output: OutputDirectory,
    task_cache: TaskCache,
    pool: Pool,
    progress: ProgressReporter,
    decisions: Sequence[Decision] = (),
    custom_rules: Sequence[PreparedRule] = (),
) -> list[ValidatedPartition]:
    """Return the validated partitions in sample order. A chunk whose inputs are unchanged is not read.

    With `custom_rules`, every chunk is validated: their code can read files and modules that no cache key covers.
    """
    # Workers get only what the cache key covers, so a sample rule cannot depend on anything else.
    dataset = replace(dataset, findings=(), unread_files=(), read_errors=(), finalize=None)
    settings = settings.model_copy(update={"workers": None, "ray": None, "gates": Gates(), "class_map": {}})
    files_by_key = {_compute_cache_key(files, dataset, settings): files for files in group_into_partitions(facts_files)}
    stored_by_key = {key: [_StoredChunk(*entry) for entry in task_cache.get_result(key) or ()] for key in files_by_key}
    new_row_count = sum(
        file.row_count for key, files in files_by_key.items() if not stored_by_key[key] for file in files
    )
    preferred_rows = new_row_count / (TASKS_PER_WORKER * pool.worker_count)
    decision_index = DecisionIndex(decisions, dataset.mapping)
    tasks = []
    for key, files in files_by_key.items():
        for index, chunk_files in enumerate(_divide_partition(files, stored_by_key[key], preferred_rows)):
            tasks.append(_ChunkTask(key, index, chunk_files, decision_index.select_decisions(chunk_files)))
    chunks = {}
    for task in tasks:
        stored = stored_by_key[task.partition_key]
        if stored and not custom_rules and stored[task.chunk_index].decisions_digest == task.compute_decisions_digest():
            chunks[task.partition_key, task.chunk_index] = ValidatedChunk.from_json(stored[task.chunk_index].chunk)
    pending = [task for task in tasks if (task.partition_key, task.chunk_index) not in chunks]

    def build_arguments(task: _ChunkTask) -> tuple[Any, ...]:
        path_prefix = f"{VALIDATED_DIRECTORY}/{task.partition_key}-{task.chunk_index}"
        return [file.path for file in task.files], path_prefix, dataset, settings, output, task.decisions, custom_rules

    progress.begin("Judging", sum(file.row_count for task in pending for file in task.files))
    largest_first = sorted(pending, key=lambda task: -sum(file.size_bytes for file in task.files))
    for task, chunk in pool.map(validate_chunk, largest_first, build_arguments):
        chunks[task.partition_key, task.chunk_index] = chunk
        progress.advance(chunk.row_count)
    partitions = []
    for key, partition_tasks in groupby(tasks, lambda task: task.partition_key):
        entries = [
            (len(task.files), task.compute_decisions_digest(), chunks[key, task.chunk_index])
            for task in partition_tasks
        ]
        task_cache.put_result(key, entries, [path for *_, chunk in entries for path in chunk.list_paths()])
        partitions.append(ValidatedPartition([chunk for *_, chunk in entries]))
    return partitions


def _divide_partition(
    files: Sequence[FactsFile], stored: Sequence[_StoredChunk], preferred_rows: float
) -> list[list[FactsFile]]:
    """Return the files of each chunk. `stored` chunks keep their bounds, so that a decision affects only one."""
    if not stored:
        return divide_into_chunks(files, preferred_rows)
    remaining = iter(files)
    return [list(islice(remaining, entry.file_count)) for entry in stored]


def _compute_cache_key(files: Sequence[FactsFile], dataset: Dataset, settings: Settings) -> str:
    # The representation of a function has its address, so the reader is identified by name.
    reader_name = dataset.label_reader and dataset.label_reader.name
    inputs = ["validate", [file.path for file in files], reader_name, replace(dataset, label_reader=None), settings]
    return compute_digest(ascii(inputs).encode())
