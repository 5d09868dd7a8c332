"""The `ndjson` format of Ultralytics: a line that describes the dataset, and then a line with YOLO rows per image."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from sanitizer.errors import UsageError
from sanitizer.formats.class_lists import parse_count
from sanitizer.formats.dataset import BoxFormat
from sanitizer.formats.documents import find_lost_records, read_record_lines
from sanitizer.formats.labeling.document_reader import DocumentReader, Entry, Metadata, locate_in_subset
from sanitizer.formats.labeling.shapes import ShapeBuilder, compute_corners
from sanitizer.formats.labeling.values import (
    RecordError,
    describe_value,
    parse_class_name,
    parse_json_object,
    parse_numbers,
    require_list,
    require_object,
)
from sanitizer.formats.labels import RECORD_SEPARATOR
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.model import Task

SIGNATURE = re.compile(r'\A\s*\{[^\n]*?"type"\s*:\s*"dataset"')
SPLITS = ("train", "val", "test")
CLASSIFICATION_KEY = "classification"
VISIBLE = 2


def read_entries(path: str, resolver: PathResolver, metadata: Metadata) -> Iterator[Entry]:
    lines = read_record_lines(path)
    try:
        header = parse_json_object(next(lines, (0, ""))[1])
        _read_header(header, path, metadata)
    except RecordError as error:
        raise UsageError(
            f"{path} needs one JSON object on each line; line 1 does not describe a dataset: {error}"
        ) from None
    entry = Entry(0, "", path)
    for line_number, text in lines:
        entry = Entry(line_number, text.replace(RECORD_SEPARATOR, "\0"), None)
        with suppress(RecordError):  # the worker that parses the record reports the error
            record = parse_json_object(text)
            entry = _locate_image(entry, record, header.get("path"), resolver)
            entry = _describe_annotations(entry, record, metadata)
        yield entry
    metadata.read_errors += find_lost_records(path, is_last_record_malformed=entry.image is None)
    if metadata.task == "pose" and not metadata.keypoint_shape:
        raise UsageError(f"the first line of {path} needs `kpt_shape`, such as [17, 3], for the task `pose`")


def _read_header(header: dict[str, Any], path: str, metadata: Metadata) -> None:
    task = header.get("task", "detect")
    if header.get("type") != "dataset" or task not in (*get_args(Task), "classify"):
        raise RecordError(f"its type is {describe_value(header.get('type'))}, and its task {describe_value(task)}")
    names = require_object(header.get("class_names") or {}, "`class_names`")
    classes = {parse_count(key, f"a class id in {path}"): parse_class_name(name) for key, name in names.items()}
    if metadata.classes and (metadata.classes, metadata.task or "classify") != (classes, task):
        raise UsageError(f"{path} has other classes or another task than the document before it; pass one of them")
    metadata.classes = dict(sorted(classes.items()))
    metadata.task = None if task == "classify" else task
    if task == "pose" and "kpt_shape" in header:
        shape = [
            parse_count(value, f"`kpt_shape` in {path}") for value in require_list(header["kpt_shape"], "`kpt_shape`")
        ]
        if len(shape) != 2 or not shape[0] or shape[1] not in (2, 3):
            raise RecordError(f"`kpt_shape` is {describe_value(shape)}, not a count of keypoints and 2 or 3")
        metadata.keypoint_shape = (shape[0], shape[1])


def _locate_image(entry: Entry, record: dict[str, Any], root: Any, resolver: PathResolver) -> Entry:
    """Return `entry` with the local path of `file`. The record's `url` is never used."""
    name = record.get("file")
    split = record.get("split")
    if type(name) is not str or not name or split not in SPLITS:
        return entry._replace(image=name)
    if root and type(root) is str and resolver.has_directory(f"{root}/images/{split}"):
        return entry._replace(image=f"{root}/images/{split}/{name}", split=split)
    return entry._replace(image=locate_in_subset(resolver, split, name), split=split)


def _describe_annotations(entry: Entry, record: dict[str, Any], metadata: Metadata) -> Entry:
    annotations = _get_annotations(record)
    if metadata.task == "pose" and not metadata.keypoint_shape:
        metadata.keypoint_shape = _infer_keypoint_shape(annotations)
    if metadata.task:
        return entry._replace(has_shapes=True)
    class_ids = require_list(annotations.get(CLASSIFICATION_KEY, []), f"`{CLASSIFICATION_KEY}`")
    if class_ids and type(class_ids[0]) is int:
        return entry._replace(tags=[metadata.classes.get(class_ids[0], str(class_ids[0]))])
    return entry


def _infer_keypoint_shape(annotations: dict[str, Any]) -> tuple[int, int] | None:
    """Return the shape of the first pose: triples if every third value is a visibility, or else pairs."""
    for row in require_list(next(iter(annotations.values()), []), "the list of rows"):
        values = require_list(row, "a row")[5:]
        size = 3 if len(values) % 3 == 0 and all(value in (0, 1, 2) for value in values[2::3]) else 2
        if values and len(values) % size == 0:
            return len(values) // size, size
    return None


def _get_annotations(record: dict[str, Any]) -> dict[str, Any]:
    return require_object(record.get("annotations", {}), "`annotations`")


def add_record(builder: ShapeBuilder, text: str) -> None:
    record = parse_json_object(text)
    if record.get("split") not in SPLITS:
        raise RecordError(f"its split is {describe_value(record.get('split'))}, not one of {', '.join(SPLITS)}")
    if "width" in record:
        builder.set_declared_size(record["width"], record.get("height"))
    annotations = _get_annotations(record)
    builder.add_tags(require_list(annotations.pop(CLASSIFICATION_KEY, []), f"`{CLASSIFICATION_KEY}`"))
    for index, (key, rows) in enumerate(annotations.items()):
        if index == 0 and not builder.options.has_image_classes:  # Ultralytics reads only the first list
            builder.add_shapes(enumerate(require_list(rows, describe_value(key)), 1), _add_row)
        elif rows and builder.options.has_image_classes:
            builder.report_field(key)
        elif rows:
            builder.report_shape("list", key)


def _add_row(builder: ShapeBuilder, row: Any) -> None:
    if len(require_list(row, "it")) < 5:
        raise RecordError(f"it has {len(row)} values, not a class and at least 4 coordinates")
    class_id, *values = parse_numbers(row, "the values")
    task = builder.options.task
    if builder.options.keypoint_shape:
        count, size = builder.options.keypoint_shape
        if len(values) != 4 + count * size:
            raise RecordError(f"it has {len(row)} values, not a class, a box and {count} keypoints")
        builder.add_box(class_id, compute_corners(*values[:4]))
        points = [values[start : start + size] for start in range(4, len(values), size)]
        triples = [point if size == 3 else [*point, VISIBLE * (max(point) > 0)] for point in points]
        builder.set_field("keypoints", [value for triple in triples for value in triple])
    elif task == "obb":
        builder.add_rotated_box(class_id, values)
    elif len(values) == 4:
        builder.add_box(class_id, compute_corners(*values))
    elif len(values) % 2 == 0:
        builder.add_polygon(class_id, [values])
    else:
        raise RecordError(f"its {len(values)} coordinates are neither a box nor a polygon")


READER = DocumentReader(
    "ndjson", (".ndjson", ".jsonl"), SIGNATURE, read_entries, add_record, BoxFormat.CORNER_NORMALIZED
)
FORMAT = READER.create_format()
