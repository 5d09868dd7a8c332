"""The `label_studio` format: a JSON or JSON-MIN export, whose coordinates are percentages of the image size."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import cycle, groupby
from operator import mul
from typing import Any

from sanitizer.errors import UsageError
from sanitizer.formats.dataset import BoxFormat
from sanitizer.formats.documents import read_text_chunks
from sanitizer.formats.json_stream import JsonStream
from sanitizer.formats.labeling import label_studio_tasks as tasks
from sanitizer.formats.labeling.document_reader import DocumentReader, Entry, Metadata
from sanitizer.formats.labeling.masks import decode_brush
from sanitizer.formats.labeling.shapes import PlainBox, ShapeBuilder
from sanitizer.formats.labeling.values import (
    RecordError,
    describe_value,
    parse_class_name,
    parse_fields,
    parse_json_object,
    parse_points,
    require_list,
)
from sanitizer.formats.messages import join_names
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths
from sanitizer.text import format_count

SIGNATURE = re.compile(
    r'(?s)\A\s*\[.*?"(?:was_cancelled"|from_name"|lead_time"|total_annotations"|original_width"\s*:[^{}]{0,99}"original_h)'
)
# The key that identifies each kind of region, where JSON-MIN omits the type. The first match counts.
KIND_BY_KEY = {
    "rle": "brush",
    "points": "polygon",
    "radiusX": "ellipse",
    "height": "rectangle",
    "x": "keypoint",
    "vertices": "vector",
    "imageDataURL": "bitmask",
}
TEXT_CONTROL_NAME = re.compile(r"(?i)(?<!con)text(?!ure)|caption|comment|note|descri|transcri")
MIN_TEXT_WORDS = 4
MIN_UNIQUE_VALUE_COUNT = 5


def read_entries(path: str, resolver: PathResolver, metadata: Metadata) -> Iterator[Entry]:
    records = enumerate(JsonStream(read_text_chunks(path), path).iter_elements(), 1)
    repeated_count = 0
    controls_by_choice = defaultdict[str, set[str]](set)
    untyped_values = defaultdict[str, Counter[str]](Counter)
    for _, group in groupby(records, _get_task_key):
        alternatives = list(group)
        if len(alternatives) > 1:
            alternatives.sort(key=lambda record: tasks.rank_annotation(record[1][0]), reverse=True)
        number, (task, text) = alternatives[0]
        entry = Entry(number, text, tasks.find_image(task, resolver))
        with suppress(RecordError):  # the worker that parses the record reports the error
            annotation_count = len(tasks.list_annotations(task))
            repeated_count += annotation_count * len(alternatives) > 1
            if not annotation_count:
                entry = entry._replace(missing_label="a submitted annotation")
            elif not metadata.has_shapes:  # in a dataset with shapes, tags are not classes
                entry = _describe_regions(entry, task, controls_by_choice, untyped_values)
        yield entry
    if not metadata.has_shapes:
        _reject_free_text(path, untyped_values)
        _reject_shared_choices(path, controls_by_choice)
    if repeated_count:
        message = (
            f"{paths.to_uri(paths.get_name(path))} has {format_count(repeated_count, 'task')} with several "
            "annotations. Only the ground truth of each was read, or else the latest."
        )
        metadata.findings.append(DatasetFinding("labels-unread", message))


def _get_task_key(record: tuple[int, tuple[dict[str, Any], str]]) -> object:
    """Return a key that is equal for the consecutive JSON-MIN records of one task."""
    number, (task, _) = record
    return (task["id"],) if tasks.is_minimal(task) and type(task.get("id")) is int else number


def _describe_regions(
    entry: Entry, task: dict[str, Any], controls_by_choice: dict[str, set[str]], untyped_values: dict[str, Counter[str]]
) -> Entry:
    """Return `entry` with its shapes or its choices noted, and add the latter to `controls_by_choice`.

    `untyped_values` counts, by control, the bare strings that JSON-MIN writes for both a choice and a text.
    """
    regions = tasks.list_regions(task)
    if any(map(_get_kind, regions)):
        return entry._replace(has_shapes=True)
    for region in regions:
        for choice in map(parse_class_name, _list_choices([region])):
            controls_by_choice[choice].add(describe_value(region["from_name"]))
            if region.get("is_untyped"):
                untyped_values[region["from_name"]][choice] += 1
    return entry._replace(tags=list(map(parse_class_name, _list_choices(regions))))


def _reject_free_text(path: str, untyped_values: dict[str, Counter[str]]) -> None:
    """Raise UsageError if a control is named like a `TextArea`, or if its values are mostly unique or unique prose."""
    for control, counts in untyped_values.items():
        unique_values = [value for value, count in counts.items() if count == 1]
        is_mostly_unique = len(unique_values) >= MIN_UNIQUE_VALUE_COUNT and 2 * len(unique_values) > counts.total()
        has_prose = any(len(value.split()) >= MIN_TEXT_WORDS for value in unique_values)
        if is_mostly_unique or has_prose or TEXT_CONTROL_NAME.search(control):
            raise UsageError(
                f"the control {describe_value(control)} in {path} seems to hold free text, which JSON-MIN does not "
                "distinguish from a choice; export JSON, or export CSV and set table.columns"
            )


def _reject_shared_choices(path: str, controls_by_choice: dict[str, set[str]]) -> None:
    """Raise UsageError if several controls have one choice, such as `Yes`, which would become one class."""
    for choice, controls in controls_by_choice.items():
        if len(controls) > 1:
            raise UsageError(
                f"the controls {join_names(sorted(controls))} in {path} share the choice {describe_value(choice)}, so "
                "their classes would merge; give each choice its own name, or export CSV and set table.columns"
            )


def _get_kind(region: tasks.Region) -> str | None:
    """Return the kind of shape that `region` is, or None if it has no geometry."""
    region_type = region.get("type")
    if type(region_type) is str and (kind := region_type.removesuffix("labels")) in KIND_BY_KEY.values():
        return kind
    return next((kind for key, kind in KIND_BY_KEY.items() if key in region), None)


def _list_choices(regions: list[tasks.Region]) -> list[Any]:
    values = (region["choices"] for region in regions if "choices" in region and not _get_kind(region))
    return [choice for choices in values for choice in require_list(choices, "`choices`")]


def add_record(builder: ShapeBuilder, text: str) -> None:
    task = parse_json_object(text)
    if _add_plain_rectangles(builder, tasks.list_results(task)):
        return
    regions = tasks.list_regions(task)
    builder.add_shapes(enumerate(regions, 1), _add_region)
    builder.add_tags(_list_choices(regions))


def _add_plain_rectangles(builder: ShapeBuilder, results: list[Any]) -> bool:
    """Add `results` if all are separate, unrotated rectangles of one label on one image. Otherwise return False."""
    try:
        ((result_type, width, height, *_),) = {
            (
                result["type"],
                result["original_width"],
                result["original_height"],
                result.get("to_name"),
                result.get("item_index"),
            )
            for result in results
        }
        has_unique_ids = len({result["id"] for result in results}) == len(results)
    except (KeyError, TypeError, ValueError):
        return False
    if result_type != "rectanglelabels" or not has_unique_ids:
        return False
    builder.set_declared_size(width, height)
    if builder.declared_size != (width, height) or not width:
        return False
    return builder.add_plain_boxes(map(_read_plain_box, results), _convert_percentages)


def _convert_percentages(x: float, y: float, width: float, height: float) -> Sequence[float]:
    """Return the corners of a box as fractions of the image size."""
    return x / 100, y / 100, (x + width) / 100, (y + height) / 100


def _read_plain_box(result: dict[str, Any]) -> PlainBox:
    value = result["value"]
    labels = value["rectanglelabels"]
    if type(labels) is not list or len(labels) != 1 or value.get("rotation"):
        raise RecordError("it is not a plain box")
    return labels[0], (value["x"], value["y"], value["width"], value["height"])


def _add_region(builder: ShapeBuilder, region: tasks.Region) -> None:
    kind = _get_kind(region)
    if not kind:
        if "choices" not in region:
            builder.report_field(region.get("type"))
        return
    if (
        "original_width" in region
        and (region["original_width"], region.get("original_height")) != builder.declared_size
    ):
        builder.set_declared_size(region["original_width"], region.get("original_height"))
    has_size = bool(builder.declared_size and builder.declared_size[0])
    (degrees,) = parse_fields(region, "rotation") if region.get("rotation") else (0.0,)
    if not has_size and (degrees or kind == "brush"):
        raise RecordError("it needs `original_width` and `original_height`")
    size = builder.pixels_per_unit = builder.declared_size if builder.declared_size and has_size else (100.0, 100.0)

    def convert_to_pixels(percentages: list[float]) -> list[float]:
        return list(map(mul, percentages, cycle((size[0] / 100, size[1] / 100))))

    for label in require_list(tasks.get_labels(region), "the list of labels"):
        if kind == "rectangle":
            x, y, width, height = convert_to_pixels(parse_fields(region, "x", "y", "width", "height"))
            builder.add_box(label, [x, y, x + width, y + height], degrees, pivot=(x, y))
        elif kind == "polygon":
            builder.add_polygon(label, [convert_to_pixels(parse_points(region.get("points")))])
        elif kind == "ellipse":
            values = convert_to_pixels(parse_fields(region, "x", "y", "radiusX", "radiusY"))
            builder.add_ellipse(label, values[:2], values[2:], degrees)
        elif kind == "brush":
            builder.add_mask(label, decode_brush(require_list(region.get("rle"), "`rle`")), [0, 0, *size])
        elif kind == "bitmask":
            raise RecordError("a bitmask cannot be read; draw it with the brush")
        else:
            builder.report_shape(kind, label)


READER = DocumentReader(
    "label_studio",
    (".json",),
    SIGNATURE,
    read_entries,
    add_record,
    BoxFormat.CORNER_NORMALIZED,
    reports_relocation=False,
)
FORMAT = READER.create_format()
