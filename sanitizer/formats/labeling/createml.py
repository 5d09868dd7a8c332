"""The `createml` format: a JSON list of images, each with boxes as a center and a size in pixels."""

import re
from collections.abc import Iterator
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from sanitizer.formats.base import Discovery, Format
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.documents import read_text_chunks
from sanitizer.formats.json_stream import JsonStream
from sanitizer.formats.labeling.document_reader import DocumentReader, Entry, Metadata
from sanitizer.formats.labeling.file_reader import FileReader, probe_files
from sanitizer.formats.labeling.shapes import ShapeBuilder, compute_corners
from sanitizer.formats.labeling.values import RecordError, parse_fields, parse_json_object, require_list, require_object
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.formats.sampling import sample_directories
from sanitizer.formats.source import Source
from sanitizer.storage import paths
from sanitizer.text import RECORD_PADDING, decode_text

if TYPE_CHECKING:
    from sanitizer.config import Settings

IMAGE_KEYS = ("image", "imagefilename", "imageFilename")
BOX_FIELDS = ("x", "y", "width", "height")
get_box_fields = itemgetter(*BOX_FIELDS)
SIGNATURE = re.compile(
    r'(?s)\A(?=\s*\[)(?=.*?"(?:image|image[fF]ilename)"\s*:\s*")'
    r'(?=.*?"annotations?"\s*:\s*\[\s*(?:\{[^{}]{0,500}"coordinates"|\]\s*\}))(?!.*"result"\s*:)(?!.*"data"\s*:\s*\{)'
)
# labelImg writes a file for each image. Its later versions add the key `verified`.
SINGLE_IMAGE_SIGNATURE = re.compile(
    r'(?s)\A\s*\[\s*\{\s*"image"\s*:\s*"(?P<image>[^"]*)",\s*"(?P<key>verified|annotations)"(?!.*"image"\s*:)'
)


def read_entries(path: str, _resolver: PathResolver, _metadata: Metadata) -> Iterator[Entry]:
    for number, (record, text) in enumerate(JsonStream(read_text_chunks(path), path).iter_elements(), 1):
        yield Entry(number, text, next(filter(None, map(record.get, IMAGE_KEYS)), None))


def add_record(builder: ShapeBuilder, text: str) -> None:
    record = parse_json_object(text)
    annotations = require_list(record.get("annotations", record.get("annotation")), "`annotations`")
    boxes = ((annotation["label"], get_box_fields(annotation["coordinates"])) for annotation in annotations)
    if not builder.add_plain_boxes(boxes, compute_corners):
        builder.add_shapes(enumerate(annotations, 1), _add_annotation)


def add_label_file(builder: ShapeBuilder, content: bytes) -> None:
    text = decode_text(content).strip(RECORD_PADDING)
    if not (text.startswith("[") and text.endswith("]")):
        raise RecordError("it is not a list of one image")
    add_record(builder, f" {text[1:-1]}")


def _add_annotation(builder: ShapeBuilder, annotation: Any) -> None:
    coordinates = require_object(require_object(annotation, "it").get("coordinates"), "`coordinates`")
    builder.add_box(annotation.get("label"), compute_corners(*parse_fields(coordinates, *BOX_FIELDS)))


def discover_samples(source: Source, settings: "Settings", catalog: Catalog) -> Discovery:
    return (FILE_READER if _has_label_files(source) else READER).discover_samples(source, settings, catalog)


def has_labels(source: Source) -> bool:
    return READER.has_labels(source) or _has_label_files(source)


def _has_label_files(source: Source) -> bool:
    """Return whether `source` has a file for each image, as opposed to documents that happen to list one image."""
    return FILE_READER.has_labels(source) and any(
        match["key"] == "verified" or paths.get_stem(match["image"]) == paths.get_stem(path)
        for directory, names in sample_directories(source, source.directory)
        for path, text in probe_files(directory, names, "json")
        if (match := SINGLE_IMAGE_SIGNATURE.search(text))
    )


READER = DocumentReader("createml", (".json",), SIGNATURE, read_entries, add_record)
FILE_READER = FileReader("createml", "json", SINGLE_IMAGE_SIGNATURE, "Shape", add_label_file)
FORMAT = Format("createml", discover_samples, matches_as_fallback=has_labels)
