"""Reading a COCO document into an `AnnotationIndex`. Only the fields that assign a record to its image are read."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import IndexArray, to_bool_array
from sanitizer.errors import UsageError
from sanitizer.formats.annotation_index import AnnotationIndex, escape_raw_path
from sanitizer.formats.coco.categories import Categories
from sanitizer.formats.coco.labels import normalize_id
from sanitizer.formats.documents import BATCH_LENGTH, read_text_chunks
from sanitizer.formats.json_columns import extract_fields
from sanitizer.formats.json_stream import ElementBatch, JsonStream
from sanitizer.formats.text_columns import match_pattern, replace_values
from sanitizer.text import redact_urls

# The JSON values that are already normalized, apart from their quotes. A record with any other is parsed.
NORMALIZED_ID = r'-?[1-9][0-9]*|0|"[\w-]+"'
IMAGE_FIELDS = {"id": NORMALIZED_ID, "file_name": r'"[^\\]+"'}
ANNOTATION_FIELDS = {"id": NORMALIZED_ID, "image_id": NORMALIZED_ID}
FIELDS_BY_SECTION = {"images": list(IMAGE_FIELDS), "annotations": list(ANNOTATION_FIELDS), "categories": []}
MAX_PROBED_RECORDS = 20

FieldParser = Callable[[dict[str, Any], int], tuple[str | None, str | None]]
"""Return the two normalized fields of a record, given the record and its 1-based number in its section."""
AddMasks = Callable[[pa.Array, pa.Array], None]
"""Record the raw path of the mask of each image id."""
AnnotationKind = Literal["objects", "panoptic segments", "captions"]


def index_document(
    path: str, index: AnnotationIndex, categories: Categories, add_masks: AddMasks
) -> AnnotationKind | None:
    """Stream the document at `path` into the other arguments. Return what it annotates, or None if nothing."""
    kind = None
    counts = {"images": 0, "annotations": 0}
    stream = JsonStream(read_text_chunks(path, chunk_bytes=BATCH_LENGTH), path)
    for batch in stream.iter_batches(FIELDS_BY_SECTION):
        if batch.key in counts:
            numbers = counts[batch.key] + 1 + np.arange(len(batch.texts))
            counts[batch.key] += len(batch.texts)
            if batch.key == "images":
                _index_images(batch, numbers, index)
                continue
            kind = kind or _detect_annotation_kind(batch)
            image_ids = _index_annotations(batch, numbers, index)
            if kind == "panoptic segments":
                _index_masks(batch, image_ids, add_masks)
            continue
        for element_index, text in enumerate(batch.texts):
            record = batch.parse_object(element_index)
            if batch.key == "categories" and "id" in record:
                categories.add_category(record, text, path)
            elif batch.key == "licenses" and "id" in record:
                categories.add_license(record, text)
    categories.end_document(path)
    if not counts["images"]:
        raise UsageError(f"{path} has no `images` list with entries, so it describes no COCO dataset")
    return kind


def _detect_annotation_kind(batch: ElementBatch) -> AnnotationKind:
    """Return the kind that the fields of the first annotations show."""
    fields = {name for index in range(min(len(batch.texts), MAX_PROBED_RECORDS)) for name in batch.parse_object(index)}
    if "segments_info" in fields:
        return "panoptic segments"
    return "captions" if "caption" in fields and "bbox" not in fields else "objects"


def _index_masks(batch: ElementBatch, image_ids: pa.Array, add_masks: AddMasks) -> None:
    names = (batch.parse_object(index).get("file_name") for index in range(len(batch.texts)))
    raw_paths = pa.array([escape_raw_path(name) if type(name) is str else None for name in names], pa.string())
    add_masks(image_ids.filter(raw_paths.is_valid()), raw_paths.drop_null())


def _index_images(batch: ElementBatch, numbers: IndexArray, index: AnnotationIndex) -> None:
    texts, image_ids, raw_paths = _read_columns(batch, numbers, IMAGE_FIELDS, _parse_image_fields, index)
    has_path = to_bool_array(raw_paths.is_valid())
    index.add_images(image_ids.filter(has_path), raw_paths.filter(has_path))
    index.add_records(image_ids, np.zeros_like(numbers), texts)  # record 0 is the image's own entry


def _index_annotations(batch: ElementBatch, numbers: IndexArray, index: AnnotationIndex) -> pa.Array:
    """Add the annotations of `batch`, and return their image ids."""
    texts, record_ids, image_ids = _read_columns(batch, numbers, ANNOTATION_FIELDS, _parse_annotation_fields, index)
    index.add_records(image_ids, numbers, texts, record_ids)
    return image_ids


def _read_columns(
    batch: ElementBatch,
    numbers: IndexArray,
    pattern_by_field: Mapping[str, str],
    parse_fields: FieldParser,
    index: AnnotationIndex,
) -> list[pa.Array]:
    """Return the texts of `batch`, and the normalized values of each field in `pattern_by_field`."""
    texts = pa.array(batch.texts, pa.string())
    fields = extract_fields(texts, batch.find_unparsed(), list(pattern_by_field), index.db)
    is_parsed = np.zeros(len(texts), bool)
    for column, pattern in zip(fields, pattern_by_field.values(), strict=True):
        is_parsed |= ~match_pattern(column, f"^(?:{pattern})$")
    records = map(batch.parse_object, np.flatnonzero(is_parsed).tolist())
    parsed = list(map(parse_fields, records, numbers[is_parsed].tolist()))
    normalized = [
        replace_values(pc.ascii_trim(column, '"'), is_parsed, [values[field_index] for values in parsed])
        for field_index, column in enumerate(fields)
    ]
    return [texts, *normalized]


def _parse_annotation_fields(annotation: dict[str, Any], _number: int) -> tuple[str | None, str]:
    raw_id = annotation.get("id")
    return None if raw_id is None else normalize_id(raw_id), normalize_id(annotation.get("image_id"))


def _parse_image_fields(image: dict[str, Any], number: int) -> tuple[str, str | None]:
    image_id = normalize_id(image["id"]) if "id" in image else f"image {number}"
    raw_path = _get_image_path(image)
    return image_id, escape_raw_path(raw_path) if raw_path else None


def _get_image_path(image: dict[str, Any]) -> str | None:
    """Return `file_name` or, for LVIS, the last two components of `coco_url`."""
    file_name = image.get("file_name")
    if isinstance(file_name, str) and file_name:
        return file_name
    url = image.get("coco_url")
    return "/".join(redact_urls(url).split("/")[-2:]) if isinstance(url, str) and url else None
