"""Dividing a shard that needs measuring into tasks, on the driver."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from sanitizer.formats.container_records import END_OFFSET, ByteRange
from sanitizer.formats.webdataset.tar import BLOCK_BYTES
from sanitizer.measure import reuse, scheduling
from sanitizer.measure.archive_segments import Segment, order_segments, parse_segment
from sanitizer.measure.facts_files import FileDescription
from sanitizer.measure.scheduling import TaskSizer
from sanitizer.measure.tasks import ArchivePart, ShardPart, TaskResult
from sanitizer.model import FactsFile, Shard
from sanitizer.schemas import PLAN
from sanitizer.storage import find_zip, paths

# A shard is probably reused if earlier files have this many rows for each of its samples. It is then cheaper than its
# weight suggests, and gets larger tasks, which also keeps nightly runs from fragmenting the stored facts.
MIN_REUSED_FRACTION = 0.9
REUSED_WEIGHT_FACTOR = 4
MAX_OUTDATED_ROWS = 200_000  # each task of a container loads all of its outdated rows


class MeasureTask(NamedTuple):
    shard: Shard
    order: int
    """Sorts the tasks of `shard`. It is equal for the byte ranges of one container."""
    weight: int
    parts: ShardPart | list[ArchivePart]

    @property
    def archive_range(self) -> ArchivePart | None:
        """The only part, if that is a byte range of a container."""
        return self.parts[0] if isinstance(self.parts, list) and self.parts[0].byte_range != ByteRange() else None


class ArchiveIndex:
    """Finds the facts of whole containers among `files`."""

    def __init__(self, files: Sequence[FileDescription], reusable_only: bool) -> None:
        self._segments: defaultdict[str | None, list[tuple[Segment, FileDescription]]] = defaultdict(list)
        self._all_segments: defaultdict[str | None, list[tuple[Segment, FactsFile]]] = defaultdict(list)
        for file in files:
            for value, is_reusable in file.archives.items():
                segment = parse_segment(value)
                self._all_segments[segment.archive_id].append((segment, file.file))
                if is_reusable or not reusable_only:
                    self._segments[segment.archive_id].append((segment, file))

    def find_outdated_files(self, archive_id: str | None) -> list[FactsFile]:
        """Return the files of a container, reusable or not, or none if they have over `MAX_OUTDATED_ROWS`."""
        files = order_segments(self._all_segments.get(archive_id, []))
        return files if sum(file.row_count for file in files) <= MAX_OUTDATED_ROWS else []

    def find_files(self, archive_id: str | None) -> list[FileDescription]:
        """Return the files of a container in sample order, or none if they do not cover it."""
        return order_segments(self._segments.get(archive_id, []))


def plan_shard_tasks(shard: Shard, sizer: TaskSizer, earlier_files: list[FactsFile]) -> Iterator[MeasureTask]:
    is_reused = sum(file.row_count for file in earlier_files) >= MIN_REUSED_FRACTION * shard.sample_count
    min_weight = REUSED_WEIGHT_FACTOR * scheduling.MIN_TASK_WEIGHT if is_reused else 0
    cuts = sizer.compute_cuts(shard.weight, max(min_weight, shard.weight / shard.sample_count))
    for index, (start, stop) in enumerate(pairwise(cuts)):
        part = ShardPart(start / shard.weight, stop / shard.weight, earlier_files)
        yield MeasureTask(shard, index, stop - start, part)


def plan_archive_tasks(shard: Shard, sizer: TaskSizer, rows: pa.Table, index: ArchiveIndex) -> Iterator[MeasureTask]:
    """Yield a task for each byte range of a large container in `rows`, and one for each batch of other containers."""
    overhead = (shard.weight - sum(rows["image_size"].drop_null().to_pylist())) // len(rows)
    remaining_weight = shard.weight
    batch: list[ArchivePart] = []
    batch_weight = 0
    for row_index, part in enumerate(_list_archives(rows, index)):
        size = part.planned_row["image_size"] or 0
        remaining_weight -= size + overhead
        archive_sizer = sizer._replace(later_weight=sizer.later_weight + remaining_weight)
        path = paths.from_uri(part.planned_row["image"])
        is_compressed = path.lower().endswith("gz") or find_zip(path)
        cuts = [0, size] if part.files or is_compressed else archive_sizer.compute_cuts(size)
        is_divided = len(cuts) > 2
        if batch and (is_divided or batch_weight >= archive_sizer.compute_task_weight(batch_weight + size)):
            yield MeasureTask(shard, row_index - 1, batch_weight, batch)
            batch = []
            batch_weight = 0
        if is_divided:
            offsets = [*sorted({cut - cut % BLOCK_BYTES for cut in cuts[:-1]}), END_OFFSET]
            for start, stop in pairwise(offsets):
                range_part = part._replace(byte_range=ByteRange(start, stop))
                yield MeasureTask(shard, row_index, min(stop, size) - start, [range_part])
        else:
            batch.append(part)
            batch_weight += size + overhead
    if batch:
        yield MeasureTask(shard, len(rows) - 1, batch_weight, batch)


def plan_join_task(range_results: Sequence[tuple[MeasureTask, TaskResult]]) -> MeasureTask:
    """Return the task that completes a container from all its byte ranges. It reads all of it if they left a gap."""
    task = range_results[0][0]
    assert task.archive_range
    row = task.archive_range.planned_row
    index = ArchiveIndex([file for _, result in range_results for file in result.files], reusable_only=False)
    return task._replace(weight=0, parts=[ArchivePart(row, index.find_files(row["archive"]))])


def _list_archives(rows: pa.Table, index: ArchiveIndex) -> Iterator[ArchivePart]:
    file_ids = reuse.compute_file_ids(rows, "image").to_pylist()
    for row, file_id in zip(rows.select(PLAN.names).to_pylist(), file_ids, strict=True):
        archive_id = file_id and f"{file_id} {row['key']} {row['split']}"
        files = index.find_files(archive_id)
        outdated_files = [] if files else index.find_outdated_files(archive_id)
        yield ArchivePart(row | {"archive": archive_id}, files, outdated_files=outdated_files)
