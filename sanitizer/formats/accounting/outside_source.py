"""Finds the labels outside a source that is only the images of a dataset, or a part of them."""

from collections.abc import Iterator
from itertools import islice

from sanitizer.formats.accounting.advice import detect_document_format
from sanitizer.formats.accounting.excerpts import WINDOW_BYTES
from sanitizer.formats.accounting.image_references import extract_image_references
from sanitizer.formats.accounting.inventory import Inventory
from sanitizer.formats.directory_names import ANNOTATION_DIRECTORIES
from sanitizer.formats.path_resolver import get_ancestors
from sanitizer.formats.sampling import MAX_SAMPLED_TEXTS, find_first_label_file, read_prefix, sample_directories
from sanitizer.formats.source import Source
from sanitizer.formats.yolo.directories import get_label_directory
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

ANY_SAMPLE_NAMED_QUERY = "SELECT 1 FROM sample_images WHERE name IN (SELECT unnest(?::TEXT[])) LIMIT 1"
ANNOTATION_EXTENSIONS = (".json", ".xml", ".csv")


def find_labels_outside(inventory: Inventory) -> Iterator[DatasetFinding]:
    """Yield one finding if YOLO labels or an annotation document for the source's images exist outside it."""
    label_path = _find_yolo_label(inventory.source) or _find_annotation_document(inventory)
    if label_path:
        message = (
            f"Only images were checked, and not labels such as {paths.to_uri(label_path)}. "
            "Pass the dataset's root directory to check both."
        )
        yield DatasetFinding("config-mismatch", message)


def _find_yolo_label(source: Source) -> str | None:
    """Return a label file in the `labels` directory that corresponds to the source, or None."""
    label_directory = get_label_directory(source.directory)
    return (
        None if label_directory == source.directory else find_first_label_file(_sample_files(source, [label_directory]))
    )


def _find_annotation_document(inventory: Inventory) -> str | None:
    """Search the annotation directories one and two levels above the source for a file that names a sample."""
    source = inventory.source
    roots = [
        paths.join(parent, name) for parent in get_ancestors(source.directory, 2)[1:] for name in ANNOTATION_DIRECTORIES
    ]
    documents = (path for path in _sample_files(source, roots) if paths.get_extension(path) in ANNOTATION_EXTENSIONS)
    for path in islice(documents, MAX_SAMPLED_TEXTS):
        text = read_prefix(path, WINDOW_BYTES)
        if not detect_document_format(text):
            continue
        if inventory.query_rows(ANY_SAMPLE_NAMED_QUERY, extract_image_references(text).names):
            return path
    return None


def _sample_files(source: Source, roots: list[str]) -> Iterator[str]:
    """Yield the paths of the first files in the first directories under each of `roots`."""
    for root in roots:
        for directory, names in sample_directories(source, root):
            yield from (paths.join(directory, name) for name in names)
