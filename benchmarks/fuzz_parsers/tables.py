"""The parsers of captions, of tables and of the labels in their rows."""

import json
from functools import cache

import duckdb
import pyarrow as pa

from benchmarks.fuzz_parsers import Parser, parse_as_file
from sanitizer.config.formats import TableSettings
from sanitizer.errors import UsageError
from sanitizer.formats.caption_files import parse_captions
from sanitizer.formats.labels import FIELD_SEPARATOR, RECORD_SEPARATOR
from sanitizer.formats.table.image_labels import ClassStatistics
from sanitizer.formats.table.indexing import TableIndexer
from sanitizer.formats.table.labels import parse_labels
from sanitizer.formats.table.rows import open_table

OBJECTS = {"bbox": [[1, 2, 30, 40]], "categories": ["cat"], "iscrowd": [0], "segmentation": [[[1, 2, 30, 2, 30, 40]]]}
CSV_SEEDS = [
    b"filename, cat, dog\na.jpg, 1, 0\nb.jpg, 1, 1\nc.jpg, 0, 0\n",
    b"image;labels;text\na.jpg;\"['cat', 'dog']\";A cat\nb.jpg;3 7;\"Two\nlines\"\nc.jpg;cat|dog;\n",
    b"a.jpg 3\nb c.jpg 65\n",
    f'file_name,objects\na.jpg,"{OBJECTS}"\n'.encode(),
]
JSON_LINES_SEEDS = [
    json.dumps({"file_name": "a.jpg", "width": 64, "height": 48, "objects": OBJECTS, "text": ["A cat"]}).encode(),
    b'{"file_name": "a.jpg", "labels": [1, 2], "text": "A cat"}\n{"file_name": "b.jpg", "labels": 3, "text": null}\n',
]


class RecordCollector:
    """The part of `AnnotationIndex` that a `TableIndexer` uses. It keeps all records as those of one label."""

    def __init__(self) -> None:
        self.db = open_database()
        self.records: list[str] = []

    def add_images(self, *arguments: object, **columns: object) -> None:
        pass

    def add_records(self, image_ids: object, record_numbers: object, texts: pa.Array) -> None:
        self.records += [FIELD_SEPARATOR.join(["1", "false", text]) for text in texts.to_pylist()]


@cache
def open_database() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"threads": 1})


def parse_table(path: str) -> pa.Table:
    collector = RecordCollector()
    statistics = ClassStatistics(False)
    TableIndexer(open_table(path, None), collector, TableSettings(), statistics, True).index_rows()
    content = RECORD_SEPARATOR.join(collector.records).encode()
    return parse_labels([content], statistics.has_integer_ids, statistics.is_multi_label)


PARSERS = {
    "captions": Parser(lambda content: parse_captions([content]), ["A café, in 1999.\r\n".encode(), b"0 .5 .5 .2 .2"]),
    "table_csv": Parser(parse_as_file("labels.csv", parse_table), CSV_SEEDS, (UsageError,)),
    "table_jsonl": Parser(parse_as_file("metadata.jsonl", parse_table), JSON_LINES_SEEDS, (UsageError,)),
}
