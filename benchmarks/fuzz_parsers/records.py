"""The parsers of Parquet shards, dataset cards, TFRecord files and label maps."""

import gzip
import io
from functools import partial

import pyarrow as pa

from benchmarks.fuzz_parsers import Parser
from sanitizer.arrow import build_table
from sanitizer.errors import UsageError
from sanitizer.formats.container_records import ByteRange, ContainerError, Record, RecordReader
from sanitizer.formats.huggingface.card import parse_card
from sanitizer.formats.huggingface.class_labels import METADATA_KEY, read_schema_labels
from sanitizer.formats.huggingface.shards import ShardReader
from sanitizer.formats.records.finalization import summarize_records
from sanitizer.formats.records.labels import parse_labels
from sanitizer.formats.tfrecord.class_lists import parse_label_map
from sanitizer.formats.tfrecord.examples import ExampleReader
from sanitizer.schemas import FACTS
from sanitizer.text import decode_text
from tests.support.records import build_detection_example, encode_example, encode_frame, encode_shard

OBJECTS = [{"bbox": [[1.0, 2, 3, 4]], "category": ["cat"]}, {"bbox": [], "category": []}]
SHARDS = [
    encode_shard([b"a", b"b"], None, 1, objects=OBJECTS, text=["a cat", None]),
    encode_shard([b"a", None], label=[0, -1]),
]
EXAMPLES = [
    encode_example(build_detection_example(b"a", [(1, b"cat", 0.1, 0.2, 0.3, 0.4)]) | {"image/width": 9}),
    encode_example({"image": b"a", "objects/bbox": [0.1, 0.2, 0.3, 0.4], "objects/label": 1, "mask": b"\x89PNG"}),
    encode_example({"image/encoded": b"a", "image/class/label": 1, "image/class/text": b"cat", "caption": b"a cat"}),
]
TFRECORD = b"".join(map(encode_frame, EXAMPLES))
METADATA = (
    b'{"info": {"features": {"a": {"feature": [{"b": {"names": ["c"], "_type": "ClassLabel"}}], "_type": "List"}}}}'
)
CARD = b"""---
dataset_info: {features: [{name: label, dtype: {class_label: {names: {"0": cat, "1": dog}}}}]}
configs:
- {config_name: default, data_files: [{split: train, path: "data/train-*"}]}
---
"""
LABEL_MAP = b'item { id: 1 name: "cat" display_name: "Cat" keypoints { id: 0 } }\nitem { id: 2, name: "dog" }'


def read_container(reader: RecordReader, content: bytes) -> None:
    """Read `content` from its middle and as a whole, and convert its labels to facts."""
    for byte_range in (ByteRange(len(content) // 2), ByteRange()):
        records = reader.iter_records(io.BytesIO(content), byte_range)
        if labels := [record.label for record in records if isinstance(record, Record)]:
            summarize_records(build_table(parse_labels(labels, "train"), FACTS))


def read_example(content: bytes) -> None:
    """Give `content` valid checksums, so that it reaches the parser."""
    for class_ids in ({}, {"cat": 1}):
        read_container(ExampleReader((), class_ids), encode_frame(content))


def read_card(content: bytes) -> object:
    return parse_card(decode_text(content), "/README.md").get_labels("/data/train-0.parquet")


PARSERS = {
    "parquet_shard": Parser(partial(read_container, ShardReader({}, [], None)), SHARDS, (ContainerError,)),
    "class_labels": Parser(lambda content: read_schema_labels(pa.schema([], {METADATA_KEY: content})), [METADATA]),
    "dataset_card": Parser(read_card, [CARD], (UsageError,)),
    "tfrecord": Parser(
        partial(read_container, ExampleReader((), {})), [TFRECORD, gzip.compress(TFRECORD)], (ContainerError,)
    ),
    "tf_example": Parser(read_example, EXAMPLES),
    "label_map": Parser(lambda content: parse_label_map(decode_text(content), "a.pbtxt"), [LABEL_MAP], (UsageError,)),
}
