"""Detects the directories that hold segmentation masks."""

import re
from contextlib import suppress

from sanitizer.errors import UsageError
from sanitizer.formats.accounting.inventory import Inventory
from sanitizer.formats.splits import find_split_name
from sanitizer.storage import get_store

MASK_DIRECTORY = re.compile(
    r"(?i)(^|[-_/ ])(masks|gts?|gtfine|gtcoarse|ground[-_ ]?truths?|labels|annots?|annotations?|segs?"
    r"|segmentation\w*|semantics?|trimaps?|mattes?)($|[-_/ 0-9])"
)
MASK_OR_CLASS_DIRECTORY = re.compile(r"(?i)mask|label")  # `with_mask` is a class
MAX_PROBED_DIRECTORIES = 20
PNG_COLOR_TYPE_OFFSET = 25
SINGLE_CHANNEL_COLOR_TYPES = (b"\0", b"\3")  # grayscale and palette
IMAGE_DIRECTORIES_QUERY = """
SELECT directory_index, min(name), bool_and(extension = 'png') FROM {relation} WHERE is_image(extension) GROUP BY 1
"""
NON_PNG_DIRECTORIES_QUERY = "SELECT DISTINCT directory_index FROM sample_images WHERE extension <> 'png'"


def find_mask_directories(inventory: Inventory, relation: str) -> list[int]:
    """Return the indices of the mask directories among those of the SQL `relation`.

    A directory qualifies if its name matches `MASK_DIRECTORY`, or if it holds only PNGs and two of these are true:
    its name matches `MASK_OR_CLASS_DIRECTORY`, its split has samples of another codec, its first PNG has one channel.
    Matching file names alone are no evidence, because class directories often number their images alike.
    """
    rows = inventory.query_rows(IMAGE_DIRECTORIES_QUERY.format(relation=relation))
    mask_indices = []
    png_directories = []
    for index, first_name, has_only_png in sorted(rows, key=lambda row: inventory.directories[row[0]]):
        if MASK_DIRECTORY.search(inventory.get_relative_directory(index)):
            mask_indices.append(index)
        elif has_only_png:
            png_directories.append((index, first_name))
    non_png_indices = inventory.query_column(NON_PNG_DIRECTORIES_QUERY) if png_directories else []
    non_png_splits = {find_split_name(inventory.get_relative_directory(index)) for index in non_png_indices}
    probe_count = 0
    for index, first_name in png_directories:
        directory = inventory.get_relative_directory(index)
        evidence_count = (find_split_name(directory) in non_png_splits) + bool(
            MASK_OR_CLASS_DIRECTORY.search(directory)
        )
        if evidence_count == 1 and probe_count < MAX_PROBED_DIRECTORIES:
            probe_count += 1
            evidence_count += _is_single_channel_png(inventory.get_path(index, first_name))
        if evidence_count == 2:
            mask_indices.append(index)
    return sorted(mask_indices)


def _is_single_channel_png(path: str) -> bool:
    with suppress(UsageError):
        header = get_store(path).read(path, PNG_COLOR_TYPE_OFFSET + 1) if get_store(path).is_file(path) else b""
        return header.startswith(b"\x89PNG") and header[PNG_COLOR_TYPE_OFFSET:] in SINGLE_CHANNEL_COLOR_TYPES
    return False
