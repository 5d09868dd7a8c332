"""The driver's side of publishing: workers write each partition's tables, or copy them from the last run."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from sanitizer.codecs import compute_digest
from sanitizer.executors.pool import Pool
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.manifest_metadata import encode_metadata
from sanitizer.model import DatasetFinding, ValidatedChunk, ValidatedPartition
from sanitizer.progress import ProgressReporter
from sanitizer.publish.csv_writer import write_quarantine_csv
from sanitizer.publish.partition import PublishTask, publish_partition
from sanitizer.publish.transaction import RunTransaction
from sanitizer.runs.published import PublishedPartition, PublishedTables
from sanitizer.schemas import QUARANTINE_CSV
from sanitizer.storage.task_cache import TaskCache
from sanitizer.workspace import Workspace


def publish_tables(
    dataset: Dataset,
    partitions: Sequence[ValidatedPartition],
    group_findings: Mapping[int, bytes],
    dataset_findings: Sequence[DatasetFinding],
    transaction: RunTransaction,
    task_cache: TaskCache,
    workspace: Workspace,
    pool: Pool,
    progress: ProgressReporter,
) -> PublishedTables:
    """Write the run's tables and `quarantine.csv`. The keys of `group_findings` are positions among all chunks."""
    progress.begin("Writing", sum(_count_rows(partition.chunks) for partition in partitions))
    transaction.prepare_directory()
    chunk_positions = count()
    metadata = encode_metadata(dataset)
    tasks = []
    cache_keys = []
    for index, partition in enumerate(partitions):
        finding_files = [group_findings.get(next(chunk_positions)) for _ in partition.chunks]
        task = PublishTask(index, partition.chunks, finding_files, dataset_findings if index == 0 else None, metadata)
        cache_keys.append(_compute_cache_key(task))
        cached = task_cache.get_result(cache_keys[-1])
        tasks.append(task._replace(earlier=cached and PublishedPartition.from_json(cached)))

    def build_arguments(task: PublishTask) -> tuple[Any, ...]:
        return task, transaction.run_directory

    results = {}
    largest_first = sorted(tasks, key=lambda task: -_count_rows(task.chunks))
    for task, result in pool.map(publish_partition, largest_first, build_arguments):
        results[task.partition_index] = result
        task_cache.put_result(cache_keys[task.partition_index], result.to_json(), list(result.paths.values()))
        progress.advance(_count_rows(task.chunks))
    tables = PublishedTables(
        transaction.output,
        [results[task.partition_index] for task in tasks],
        [task.earlier for task in tasks],
    )
    csv_path = transaction.output.get_run_outputs(transaction.run_id)["quarantine_csv"]
    scratch_path = workspace.directory / "quarantine.csv"
    write_quarantine_csv(tables.iter_tables("quarantine", QUARANTINE_CSV.names), scratch_path)
    transaction.write_file(transaction.output.get_path(csv_path), scratch_path)
    return tables


def _count_rows(chunks: Sequence[ValidatedChunk]) -> int:
    return sum(chunk.row_count for chunk in chunks)


def _compute_cache_key(task: PublishTask) -> str:
    finding_digests = [data and compute_digest(data) for data in task.group_findings]
    inputs = ["publish", task.chunks, finding_digests, task.dataset_findings, task.manifest_metadata]
    return compute_digest(ascii(inputs).encode())
