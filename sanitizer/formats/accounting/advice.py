"""Describes unread labels, with the arguments that would check them. Nothing here decides a run's result."""

import re
from typing import NamedTuple

from sanitizer.codecs import is_image_name
from sanitizer.formats.accounting.parallel_files import ParallelFiles
from sanitizer.formats.accounting.unread_documents import UnreadDocument
from sanitizer.formats.caption_files import is_prose
from sanitizer.formats.labeling import DOCUMENT_READERS, FILE_READERS
from sanitizer.formats.pairs.cityscapes import RENDERING_SUFFIX
from sanitizer.formats.sampling import find_first_label_file, read_prefix
from sanitizer.storage import paths
from sanitizer.text import format_count

PATTERN_BY_FORMAT = {
    "sagemaker": r'"source-ref"',
    "coco": r'"images"\s*:\s*\[\s*\{[^{}]{0,2000}"file_name"',
    "voc": r"<bndbox>",
    "table": r"(?i)\A[^\n{<]{0,500}\b(x_?min|label|class|category)\b",
}
CONVERSION_ADVICE = "convert them to a supported format, such as COCO or YOLO"


class UnreadLabels(NamedTuple):
    """The parts of a message about one set of unread labels."""

    description: str
    advice: str
    """An imperative clause that says how to check them."""


def detect_document_format(text: str) -> str | None:
    """Return the name of the first format whose pattern occurs in `text`, or None."""
    return next((name for name, pattern in PATTERN_BY_FORMAT.items() if re.search(pattern, text)), None)


def describe_parallel_files(files: ParallelFiles) -> UnreadLabels:
    """Describe `files`, with advice for the format that their example seems to have."""
    example = paths.to_uri(files.example)
    label_directory = paths.to_uri(paths.get_parent(files.example))
    image_directory = paths.to_uri(files.image_directory)
    advice = CONVERSION_ADVICE
    if rendering := is_image_name(example) and re.search(RENDERING_SUFFIX, paths.get_stem(example)):
        advice = f"pass --format pairs --set pairs.suffix={rendering[0]}"
    elif is_image_name(example) and paths.get_name(label_directory) == "SegmentationClass":
        advice = "pass --format voc --set task=segment"
    elif is_image_name(example) and paths.get_name(label_directory).startswith("panoptic_"):
        advice = "pass --format coco --set coco.annotations=panoptic"
    elif is_image_name(example):
        advice = f"pass --format pairs --set pairs.inputs={image_directory} --set pairs.targets={label_directory}"
    elif reader := next((reader for reader in FILE_READERS if reader.is_label_file(files.example)), None):
        advice = f"pass {label_directory} with --format {reader.name} --images {image_directory}"
    elif find_first_label_file([files.example]):
        advice = f"pass {label_directory} with --format yolo --images {image_directory}"
        if not example.endswith(".txt"):
            advice = "give them the extension .txt, in lower case"
    elif detect_document_format(read_prefix(files.example)) == "voc":
        advice = f"pass {label_directory} with --format voc --images {image_directory}"
    elif example.endswith(".txt") and label_directory == image_directory and is_prose(read_prefix(files.example)):
        advice = "pass --format captions if they are captions"
    return UnreadLabels(f"{format_count(files.file_count, 'file')} named after the images, such as {example}", advice)


def describe_opaque_file(path: str) -> UnreadLabels:
    return UnreadLabels(paths.to_uri(path), f"unpack them, or {CONVERSION_ADVICE}")


def describe_document(document: UnreadDocument) -> UnreadLabels:
    uri = paths.to_uri(document.path)
    if document.damage:
        return UnreadLabels(f"{uri}, which cannot be read because {document.damage}", "restore that file")
    tool_names = (reader.name for reader in DOCUMENT_READERS if reader.is_document(document.path))
    if format_name := next(tool_names, None) or detect_document_format(document.text):
        advice = "pass that file as the source, with --images if the images are elsewhere"
        return UnreadLabels(f"{format_name} labels such as {uri}", advice)
    return UnreadLabels(f"{uri}, which names the images", CONVERSION_ADVICE)
