"""Finds parallel files: masks and other files that exist once for each sample image, such as `a.json` for `a.jpg`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sanitizer.formats.accounting.inventory import Inventory, compute_min_matches
from sanitizer.formats.accounting.mask_directories import find_mask_directories
from sanitizer.formats.pairs.directories import AFFIX_SUBSTITUTIONS

# This query and the next select a directory index, an extension, a file count, the name of an example file, and the
# directory index of its image. The keys of `a.jpg.json`, `a_boxes.json` and `gt_a.txt` include `a`.
MATCHING_STEMS_QUERY = """
WITH image_keys AS (
    SELECT key, min(directory_index) AS image_directory_index
    FROM (SELECT unnest([lower(stem), normalize_stem(stem)]) AS key, directory_index FROM ({images})) GROUP BY key),
candidates AS (
    SELECT directory_index, extension, name,
        unnest([lower(stem), normalize_stem(stem), regexp_replace(lower(stem), '[-_.][a-z]+$', '')]) AS key
    FROM ({candidates})),
matches AS (
    SELECT directory_index, extension, name, min(image_directory_index) AS image_directory_index
    FROM candidates LEFT JOIN image_keys USING (key) GROUP BY ALL)
SELECT directory_index, extension, count(image_directory_index) AS match_count,
    min(name) FILTER (image_directory_index NOT NULL), arg_min(image_directory_index, name)
FROM matches GROUP BY directory_index, extension HAVING 2 * match_count >= count(*)
"""
# For layouts with a directory for each sample, such as `0001/image.jpg` with `0001/boxes.json`.
REPEATED_NAMES_QUERY = """
SELECT min(directory_index), extension, count(*) AS match_count, name, min(directory_index)
FROM unread SEMI JOIN sample_images USING (directory_index) WHERE NOT is_image(extension) GROUP BY extension, name
HAVING match_count >= 3 AND 2 * match_count >= (SELECT count(*) FROM sample_images)
"""
# Excludes the labels of images that are not samples, as in a split that `data.yaml` omits: they are not a second set
# of labels. The parameter is the indices of the mask directories.
UNREAD_NON_IMAGES_QUERY = """
FROM unread WHERE NOT is_image(extension) AND NOT (
    extension IN (SELECT DISTINCT lower(get_extension(label)) FROM planned WHERE label NOT NULL)
    AND stem IN (
        SELECT stem FROM unread WHERE is_image(extension) AND directory_index NOT IN (SELECT unnest(?::INT[]))))
"""


class ParallelFiles(NamedTuple):
    """Files of one extension, each named after a sample image."""

    extension: str
    file_count: int
    example: str
    image_directory: str
    """The directory of the image that `example` is named after."""


def find_parallel_files(inventory: Inventory, image_count: int, masks_are_samples: bool) -> Iterator[ParallelFiles]:
    """Yield the parallel files of each extension, in alphabetical order.

    Masks are searched for among the samples if `masks_are_samples`, and otherwise among the unread files.
    """
    _create_normalize_stem_macro(inventory)
    mask_relation = "sample_images" if masks_are_samples else "unread"
    mask_indices = find_mask_directories(inventory, mask_relation)
    rows = [*_match_masks(inventory, mask_relation, mask_indices), *_match_non_images(inventory, mask_indices)]
    groups_by_extension = defaultdict(list)
    for directory_index, extension, match_count, name, image_directory_index in rows:
        example = inventory.get_path(directory_index, name)
        group = ParallelFiles(extension, match_count, example, inventory.directories[image_directory_index])
        groups_by_extension[extension].append(group)
    for _, groups in sorted(groups_by_extension.items()):
        file_count = sum(group.file_count for group in groups)
        if file_count >= compute_min_matches(image_count):
            yield min(groups, key=lambda group: group.example)._replace(file_count=file_count)


def _create_normalize_stem_macro(inventory: Inventory) -> None:
    """Create the SQL macro `normalize_stem`, which removes affixes such as `_mask` and converts to lower case."""
    expression = "stem"
    for pattern, replacement in AFFIX_SUBSTITUTIONS:
        expression = f"regexp_replace({expression}, '{pattern}', '{replacement}')"
    inventory.query_rows(f"CREATE MACRO normalize_stem(stem) AS lower({expression})")


def _match_masks(inventory: Inventory, relation: str, mask_indices: list[int]) -> Sequence[Any]:
    """Match the images of `relation` in the directories `mask_indices` with the samples outside them."""
    if not mask_indices:
        return []
    is_mask = f"directory_index IN (SELECT unnest({mask_indices}::INT[]))"
    images = f"FROM sample_images WHERE NOT {is_mask}"
    candidates = f"FROM {relation} WHERE {is_mask} AND is_image(extension)"
    return inventory.query_rows(MATCHING_STEMS_QUERY.format(images=images, candidates=candidates))


def _match_non_images(inventory: Inventory, mask_indices: list[int]) -> Sequence[Any]:
    """Match the unread files that are not images with the samples: by stem, or else by directory."""
    if not inventory.query_rows("SELECT 1 FROM unread WHERE NOT is_image(extension) LIMIT 1"):
        return []
    query = MATCHING_STEMS_QUERY.format(images="FROM sample_images", candidates=UNREAD_NON_IMAGES_QUERY)
    return inventory.query_rows(query, mask_indices) or inventory.query_rows(REPEATED_NAMES_QUERY)
