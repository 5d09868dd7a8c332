"""Adapting a custom reader to the path from records to samples that the labeling formats share.

The reader runs on the driver. Its records go to workers as JSON, whose hash is the label's version, so an edited reader
causes exactly the labels that it changes to be parsed again.
"""

import io
import json
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from sanitizer.formats.base import Format
from sanitizer.formats.documents import read_text_chunks
from sanitizer.formats.labeling.document_reader import DocumentReader, Entry, Metadata
from sanitizer.formats.labeling.shapes import ShapeBuilder
from sanitizer.formats.labeling.values import parse_json_object, parse_numbers, parse_points
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.plugins.definitions import Box, CustomReader, Polygon, Record
from sanitizer.plugins.failures import wrap_errors
from sanitizer.text import VALUE_PADDING

DOS_END_OF_FILE = "\x1a"


class _RecordGroup:
    """The objects, as JSON, and the classes of the records of one image."""

    __slots__ = ("classes", "objects")

    def __init__(self) -> None:
        self.objects: list[str] = []
        self.classes: list[str] = []

    def add_record(self, record: Record) -> None:
        if isinstance(record.classes, str):
            raise TypeError(f"classes must be a list of names, not {record.classes!r}")
        self.objects += map(_encode_object, record.objects)
        self.classes += filter(None, map(_parse_name, record.classes))


def create_format(reader: CustomReader) -> Format:
    documents = DocumentReader(
        reader.name, (reader.suffix,), reader.signature, partial(_read_entries, reader), add_record
    )
    evidence = f"a file that ends in {reader.suffix}"
    return Format(
        reader.name, documents.discover_samples, lambda source: evidence if documents.has_labels(source) else None
    )


def add_record(builder: ShapeBuilder, text: str) -> None:
    record = parse_json_object(text)
    builder.add_tags(record["classes"])
    builder.add_shapes(enumerate(record["objects"], 1), _add_object)


def _add_object(builder: ShapeBuilder, fields: dict[str, Any]) -> None:
    class_name = fields.pop("class_name")
    label = str(class_name) if type(class_name) is float else class_name  # the builder takes a float as a class id
    if "points" in fields:
        builder.add_polygon(label, [parse_points(fields["points"])])
    else:
        builder.add_box(label, parse_numbers(list(fields.values()), *fields))


def _read_entries(reader: CustomReader, path: str, _resolver: PathResolver, _metadata: Metadata) -> Iterator[Entry]:
    groups: dict[tuple[str, str], _RecordGroup] = {}
    with wrap_errors(f"reader {reader.name!r} on {path}", reader.file_name):
        document = io.StringIO("".join(read_text_chunks(path, "surrogateescape")).rstrip(DOS_END_OF_FILE), None)
        document.name = path
        for record in reader(document):
            if not isinstance(record, Record):
                raise TypeError(f"it must yield sanitizer.Record, not {type(record).__name__}")
            identity = os.fspath(record.image).strip(VALUE_PADDING), _parse_name(record.split)
            groups.setdefault(identity, _RecordGroup()).add_record(record)
    for number, ((image, split), group) in enumerate(groups.items(), 1):
        text = f'{{"classes": {json.dumps(group.classes)}, "objects": [{", ".join(group.objects)}]}}'
        yield Entry(number, text, image, split or None, bool(group.objects), group.classes)


def _parse_name(value: object) -> str:
    name = "" if value is None else str(value).strip(VALUE_PADDING)
    name.encode()  # raises for the undecodable bytes of a document that is not UTF-8
    return name


def _encode_object(item: object) -> str:
    if not isinstance(item, Box | Polygon):
        raise TypeError(f"objects must be a list of sanitizer.Box or sanitizer.Polygon, and has {item!r}")
    return json.dumps(item._asdict(), default=_convert_value)


def _convert_value(value: Any) -> Any:
    """Return a NumPy value as Python's, and any other, such as a `Decimal`, as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
