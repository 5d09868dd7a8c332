"""Streaming a container of records, such as a Parquet shard: decoding their images, and parsing their labels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrow import build_table, get_columns
from sanitizer.decode.router import BatchRouter
from sanitizer.formats.container_records import ByteRange, ContainerError, NextRange, Record, RecordReader
from sanitizer.formats.records.labels import parse_labels
from sanitizer.formats.webdataset.tar import Damage
from sanitizer.measure import facts_files
from sanitizer.measure.archive_segments import FIRST_POSITION, Segment
from sanitizer.measure.image_batcher import FactsByField, ImageBatcher
from sanitizer.measure.image_facts import build_image_table, matches_digest, needs_reread
from sanitizer.model import Defect, ImageFacts
from sanitizer.schemas import FACTS, TEXT
from sanitizer.storage import paths
from sanitizer.storage.base import FileChangedError


class _Sample(NamedTuple):
    record: Record
    """Without the content of its images."""
    images: FactsByField
    image_size: int


def read_record_segments(
    reader: RecordReader, file: BinaryIO, planned_row: dict[str, Any], byte_range: ByteRange, router: BatchRouter
) -> Iterator[tuple[Segment, pa.Table]]:
    """Implement `archives.read_segments` for the containers of `reader`."""
    for segment, samples in _read_samples_in_segments(reader.iter_records(file, byte_range), router):
        if samples or not byte_range.start:  # if a later range begins with a defect, one task reads the container again
            _verify_by_reread(samples, reader, file, planned_row["image"])
            yield segment._replace(archive_id=planned_row["archive"]), _build_facts(samples, planned_row)


def assign_record_numbers(facts: pa.Table, planned_row: dict[str, Any], first_number: int) -> pa.Table:
    """Return `facts` with the `key`, `image` and `label` of consecutive records, such as `a.tfrecord#7`."""
    numbers = pa.arange(first_number, first_number + len(facts)).cast(TEXT)
    keys, images = (pc.binary_join_element_wise(planned_row[name], numbers, "#") for name in ("key", "image"))
    has_label = pc.greater(pc.list_value_length(facts["members"]), 0)
    columns = {"key": keys, "image": images, "label": pc.if_else(has_label, images, None)}
    return build_table(get_columns(facts) | columns, FACTS)


def _read_samples_in_segments(
    records: Iterator[Record | NextRange], router: BatchRouter
) -> Iterator[tuple[Segment, list[_Sample]]]:
    batcher = ImageBatcher(router)
    samples: list[_Sample] = []
    stop = None
    damage = None

    def complete_segment(stop: int | None, damage: Damage | None) -> Segment:
        batcher.store_facts()
        batcher.release_slot()
        start = samples[0].record.position if samples else 0
        return Segment(None, str(start or FIRST_POSITION), None if stop is None else str(stop), len(samples), damage)

    try:
        try:
            for record in records:
                if isinstance(record, NextRange):
                    stop = record.position
                    break
                if len(samples) == facts_files.MAX_FILE_ROWS:
                    yield complete_segment(record.position, None), samples
                    batcher = ImageBatcher(router)
                    samples = []
                samples.append(_submit_record(record, batcher))
        except ContainerError as error:
            damage = Damage(str(error), len(samples))
        yield complete_segment(stop, damage), samples
    finally:
        batcher.release_slot()


def _submit_record(record: Record, batcher: ImageBatcher) -> _Sample:
    images: FactsByField = {}
    for field, content in record.images.items():
        batcher.read_image(partial(_copy_content, content), len(content), images, field)
    return _Sample(record._replace(images={}), images, len(next(iter(record.images.values()), b"")))


def _copy_content(content: bytes | memoryview, buffer: memoryview) -> bool:
    buffer[:] = content
    return True


def _verify_by_reread(samples: Sequence[_Sample], reader: RecordReader, file: BinaryIO, uri: str) -> None:
    """Raise `FileChangedError` if a second read of an image that appears damaged gives different bytes."""
    suspect_facts = {
        sample.record.number: suspects
        for sample in samples
        if (suspects := [facts for facts in sample.images.values() if facts.digest and needs_reread(facts)])
    }
    if not suspect_facts:
        return
    for number, contents in reader.reread_images(file, list(suspect_facts)):
        if not all(any(matches_digest(content, facts) for content in contents) for facts in suspect_facts[number]):
            raise FileChangedError(f"two reads of {paths.to_uri(uri)} gave different bytes")


def _build_facts(samples: Sequence[_Sample], planned_row: dict[str, Any]) -> pa.Table:
    if not samples:
        return FACTS.empty_table()
    images = []
    for record, facts_by_field, _ in samples:
        primary, *others = facts_by_field.items() or [
            ("", ImageFacts(defect=Defect.CORRUPT.value, detail=record.error))
        ]
        images.append(primary[1])
        for field, facts in others:
            if facts.defect:
                problem = f"The image `{field}` is unusable: {facts.detail or facts.defect}"
                record.label.setdefault("problems", []).append(problem)
    columns = {
        "image_size": pa.array([sample.image_size for sample in samples], pa.int64()),
        "offset": pa.array([sample.record.offset for sample in samples], pa.int64()),
        **{name: pa.repeat(pa.scalar(planned_row[name], TEXT), len(samples)) for name in ("split", "image_version")},
        **parse_labels([sample.record.label for sample in samples], planned_row["split"]),
        **get_columns(build_image_table(images)),
    }
    return assign_record_numbers(build_table(columns, FACTS), planned_row, samples[0].record.number)
