"""Finds the unread documents that name sample images, or that are damaged annotation documents."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sanitizer.formats.accounting.excerpts import JSON_EXTENSIONS, read_excerpt
from sanitizer.formats.accounting.image_references import extract_image_references
from sanitizer.formats.accounting.inventory import Inventory, compute_min_matches
from sanitizer.formats.splits import infer_document_split
from sanitizer.storage import paths

DOCUMENT_EXTENSIONS = (*JSON_EXTENSIONS, ".csv", ".tsv", ".parquet")
ANNOTATION_NAME = re.compile(r"(?i)annot|instances|keypoints|label|metadata|coco|box|\.(manifest|parquet)$")
OPAQUE_LABEL_NAME = r"(?i)(annot|labels|ground.?truth).*\.(zip|7z|rar|tar|t?gz|xlsx?|ods|mat|np[yz]|h5|pkl)$"
MAX_EXCERPT_COUNT = 60
MAX_EXCERPTS_PER_GROUP = 8
# Selects round-robin from the groups of one directory and extension, so that many small files cannot displace a
# document. Each group gives its largest file first, and then files from both ends of its size order.
CANDIDATES_QUERY = f"""
SELECT directory_index, name, size FROM (
    SELECT *, '.' || extension IN {DOCUMENT_EXTENSIONS} AS is_document, least(
        row_number() OVER (PARTITION BY directory_index, extension ORDER BY size DESC, name),
        row_number() OVER (PARTITION BY directory_index, extension ORDER BY size NULLS FIRST, name) + 1) AS group_rank
    FROM unread WHERE NOT is_image(extension) AND extension NOT IN (SELECT unnest(?::TEXT[])))
WHERE group_rank <= {MAX_EXCERPTS_PER_GROUP}
ORDER BY is_document DESC, group_rank, size DESC, name LIMIT {MAX_EXCERPT_COUNT}
"""
MATCH_COUNT_QUERY = """
SELECT count(*) FROM sample_images WHERE name IN (SELECT unnest(?::TEXT[])) OR stem IN (SELECT unnest(?::TEXT[]))
"""


class UnreadDocument(NamedTuple):
    """An unread file that seems to hold labels, with the text of its excerpt."""

    path: str
    text: str
    damage: str | None
    """Set for a damaged annotation document. Otherwise the document names sample images."""


def find_unread_documents(
    inventory: Inventory, image_count: int, excluded_extensions: list[str]
) -> Iterator[UnreadDocument]:
    """Yield the documents among at most `MAX_EXCERPT_COUNT` unread files.

    `excluded_extensions` are those of the parallel files, without dots.
    """
    for directory_index, name, size in inventory.query_rows(CANDIDATES_QUERY, excluded_extensions):
        path = inventory.get_path(directory_index, name)
        text, damage = read_excerpt(path, size)
        if damage and _has_annotation_name(inventory, path):
            yield UnreadDocument(path, text, damage)
            continue
        names, stems, is_plain_list = extract_image_references(text)
        if (names or stems) and not is_plain_list:
            (match_count,) = inventory.query_column(MATCH_COUNT_QUERY, names, stems)
            if match_count >= compute_min_matches(image_count):
                yield UnreadDocument(path, text, None)


def find_opaque_labels(inventory: Inventory) -> list[str]:
    """Return the archives and binary files whose names indicate labels. Excerpts cannot show their contents."""
    query = "SELECT directory_index, name FROM unread WHERE regexp_matches(name, ?)"
    return sorted(inventory.query_paths(query, OPAQUE_LABEL_NAME))


def _has_annotation_name(inventory: Inventory, path: str) -> bool:
    """Return whether `path` has a document's extension, and names a split or matches `ANNOTATION_NAME`."""
    if paths.get_extension(path) not in DOCUMENT_EXTENSIONS:
        return False
    has_split = infer_document_split(paths.get_name(path), "/") is not None
    return has_split or bool(ANNOTATION_NAME.search(paths.make_relative(path, inventory.source.directory)))
