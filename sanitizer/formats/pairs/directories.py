"""Finding the directories of a source that hold input images and their masks or targets."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from sanitizer.codecs import is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.sampling import sample_file_names
from sanitizer.formats.source import MAX_CACHED_ENTRIES, Source
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.storage import paths

MASK_DIRECTORIES = "masks?|labels?|annot(?:ations?)?|ann_dir|segmentations?|segmentationclass|seg|gtfine"
DEGRADED_DIRECTORIES = r"inputs?|lr(?:_\w+)?|lq|low|blur(?:ry)?|noisy|hazy|rainy?|degraded|source"
TARGET_DIRECTORIES = "targets?|hr|hq|gt|high|sharp|clean|clear|ground_?truth"
# The name of the input directory, the name of the target directory, and whether the targets are masks.
# The two names may also have a common prefix.
DIRECTORY_PATTERNS = [
    ("images?|imgs?|img_dir|jpegimages|leftimg8bit|inputs?", MASK_DIRECTORIES, True),
    ("images?|imgs?", "gt|ground_?truth", True),
    (DEGRADED_DIRECTORIES, TARGET_DIRECTORIES, False),
    ("images?|imgs?", "targets?", False),
]
MASK_SUFFIX = r"(?i)[-_.](masks?|seg|segmentation|labels?)$"
# Applied in this order, these reduce the stems of an input and its target to the same base stem.
# They must be valid both in Python and in DuckDB.
AFFIX_SUBSTITUTIONS = [
    (r"([0-9])[-_]?x[2348]$", r"\1"),
    (
        r"(?i)([-_.](masks?|seg|segmentation|labels?|l|gtfine_label(?:train)?ids|gt|target|hr|lr|clean|noisy|sharp|blur"
        r"|input|image|img|sat|leftimg8bit|jpe?g|png))+$",
        "",
    ),
    (r"(?i)^(masks?|seg|labels?|gt|target|input|image|img)[-_]", ""),
]
# Open Images has one mask for each object, named by its image, its class and its box.
OBJECT_MASK_NAME = re.compile(r"[0-9a-f]+_[mg][0-9a-z_]+_[0-9a-f]{8}\.png")
MAX_PROBED_DIRECTORIES = 8


class PairDirectories(NamedTuple):
    """The roots of a tree of inputs and of its tree of targets. They are equal if masks lie beside their images."""

    inputs: str
    targets: str
    are_masks: bool


def find_pair_directories(source: Source) -> Iterator[PairDirectories]:
    """Yield the pairs of directories in the source directory and in its split directories."""
    split_names = filter(SPLIT_NAME.fullmatch, source.entries.directories)
    for parent in (source.directory, *(paths.join(source.directory, name) for name in split_names)):
        file_names, subdirectory_names = source.list_cached(parent)
        pairs_by_input: dict[str, PairDirectories] = {}
        for input_name, target_name, are_masks in _match_directory_names(subdirectory_names):
            pair = PairDirectories(paths.join(parent, input_name), paths.join(parent, target_name), are_masks)
            if input_name not in pairs_by_input and _has_paired_files(source, pair):
                pairs_by_input[input_name] = pair
        yield from pairs_by_input.values()
        if not pairs_by_input and _has_masks_beside_images(file_names):
            yield PairDirectories(parent, parent, True)


def select_scale_directory(source: Source, directory: str, scale: int | None) -> str:
    """Return the subdirectory for `scale`, such as DIV2K's `X4`, or `directory` if it is not divided by scale."""
    file_names, subdirectory_names = source.list_cached(directory)
    if file_names or not subdirectory_names or not all(re.fullmatch(r"[xX]\d", name) for name in subdirectory_names):
        return directory
    selected = [name for name in subdirectory_names if len(subdirectory_names) == 1 or scale == int(name[1:])]
    if len(selected) != 1:
        scales = ", ".join(subdirectory_names)
        raise UsageError(f"{directory} has the scales {scales}; pick one with --set pairs.scale=N")
    return paths.join(directory, selected[0])


def _match_directory_names(names: list[str]) -> Iterator[tuple[str, str, bool]]:
    """Yield the input name, the target name and `are_masks` for each conventional pair among `names`."""
    for input_pattern, target_pattern, are_masks in DIRECTORY_PATTERNS:
        for name in names:
            if match := re.fullmatch(rf"(?i)(.+?[-_])??(?:{input_pattern})", name):
                target_regex = re.compile(f"(?i){re.escape(match[1] or '')}(?:{target_pattern})")
                yield from ((name, target_name, are_masks) for target_name in filter(target_regex.fullmatch, names))
    for name in filter(SPLIT_NAME.fullmatch, names):  # `train` and `train_masks`
        target_regex = re.compile(f"(?i){re.escape(name)}[-_]?(?:{MASK_DIRECTORIES})")
        yield from ((name, target_name, True) for target_name in filter(target_regex.fullmatch, names))


def _has_masks_beside_images(file_names: list[str]) -> bool:
    """Return whether over a third of the images are named as another image plus `MASK_SUFFIX`."""
    stems = {paths.get_stem(name) for name in file_names if is_image_name(name)}
    mask_count = sum(re.sub(MASK_SUFFIX, "", stem) in stems for stem in stems if re.search(MASK_SUFFIX, stem))
    return 3 * mask_count > len(stems)


def _has_paired_files(source: Source, pair: PairDirectories) -> bool:
    """Check a sample of the files: `labels` may hold text, and `low` and `high` may be two unrelated classes."""
    input_names = sample_file_names(source, pair.inputs, MAX_PROBED_DIRECTORIES)
    target_names = sample_file_names(source, pair.targets, MAX_PROBED_DIRECTORIES)
    target_images = list(filter(is_image_name, target_names))
    if 2 * len(target_images) <= len(target_names) or all(map(OBJECT_MASK_NAME.fullmatch, target_images)):
        return False
    is_possibly_truncated = len(target_images) >= MAX_CACHED_ENTRIES // 2  # truncated listings need not overlap
    if pair.are_masks or is_possibly_truncated:
        return True
    return not set(map(_get_base_stem, target_images)).isdisjoint(map(_get_base_stem, input_names))


def _get_base_stem(name: str) -> str:
    stem = paths.get_stem(name)
    for pattern, replacement in AFFIX_SUBSTITUTIONS:
        stem = re.sub(pattern, replacement, stem)
    return stem
