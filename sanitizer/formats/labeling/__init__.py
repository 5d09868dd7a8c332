"""The formats of labeling tools, KITTI, DOTA and Ultralytics NDJSON. They share one builder of annotations."""

from sanitizer.formats.base import Format
from sanitizer.formats.labeling import createml, cvat, dota, kitti, label_studio, labelme, ndjson
from sanitizer.formats.labeling.file_reader import has_yolo_labels
from sanitizer.formats.source import Source

DOCUMENT_FORMATS = (cvat.FORMAT, label_studio.FORMAT, createml.FORMAT, ndjson.FORMAT)
TEXT_FORMATS = (kitti.FORMAT, dota.FORMAT)
FORMATS = (*DOCUMENT_FORMATS, labelme.FORMAT, *TEXT_FORMATS)
FILE_READERS = (labelme.READER, createml.FILE_READER, kitti.READER, dota.READER)
DOCUMENT_READERS = (cvat.READER, label_studio.READER, createml.READER, ndjson.READER)


def refine_format(source: Source, detected: Format) -> Format:
    """Return the format that the content of `source` has, if `detected` matched only a file name or a layout."""
    if source.is_file:
        return next((entry for entry in DOCUMENT_FORMATS if entry.matches_as_fallback(source)), detected)
    if detected.name in ("yolo", "darknet") and not has_yolo_labels(source, [kitti.READER, dota.READER]):
        return next((entry for entry in TEXT_FORMATS if entry.matches_as_fallback(source)), detected)
    if detected.name == "table" and ndjson.FORMAT.matches_as_fallback(source):
        return ndjson.FORMAT
    return detected
