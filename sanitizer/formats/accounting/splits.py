"""Finds the splits and shards that the directory layout implies and the plan lacks."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from sanitizer.formats.accounting.inventory import Inventory
from sanitizer.formats.messages import MAX_LISTED_NAMES, join_names
from sanitizer.formats.sampling import sample_directories
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME, find_split_name, get_split_role
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

UNREAD_IMAGE_DIRECTORIES_QUERY = """
SELECT DISTINCT directory_index FROM unread ANTI JOIN sample_images USING (directory_index) WHERE is_image(extension)
"""
SHARD_NAME = re.compile(r"(?P<prefix>.*[^0-9])(?P<number>0[0-9]{1,8})(?P<extension>\.[a-z.]+|)")
NAME_WITH_TOTAL = re.compile(r"(?P<stem>.*)-of-(?P<total>[0-9]{1,9})(-[0-9a-f]{16})?(?P<extension>\.[a-z.]+|)")


def is_empty_directory(source: Source, directory: str) -> bool:
    """Return whether a bounded listing of `directory` and its subdirectories finds no file."""
    return not any(file_names for _, file_names in sample_directories(source, directory))


def find_absent_roles(inventory: Inventory) -> set[str]:
    """Return those of `train` and `val` that have no sample. Samples without a split may be either."""
    splits = inventory.query_column("SELECT DISTINCT split FROM planned")
    return set() if None in splits else {"train", "val"}.difference(map(get_split_role, splits))


def find_unread_splits(inventory: Inventory, roles: set[str]) -> Iterator[DatasetFinding]:
    """Yield a finding for each of `roles` that has a directory of images which no document names."""
    unreported_roles = set(roles)
    directory_indices = inventory.query_column(UNREAD_IMAGE_DIRECTORIES_QUERY)
    for directory in sorted(map(inventory.get_relative_directory, directory_indices)):
        split = find_split_name(directory)
        if split and (role := get_split_role(split)) in unreported_roles:
            unreported_roles.remove(role)
            message = f"The images in {paths.to_uri(directory)} were not checked: no document names them."
            yield DatasetFinding("config-mismatch", message, split)


def find_empty_splits(inventory: Inventory, roles: set[str]) -> Iterator[str]:
    """Yield the names of the empty directories that have one of `roles` and are siblings of a split with files."""
    source = inventory.source
    split_parents = set()
    for directory in map(inventory.get_relative_directory, inventory.get_read_directories()):
        components = directory.split("/")
        split = find_split_name(directory)
        if split and components[0] != "..":
            split_parents.add(paths.join(source.directory, *components[: components.index(split)]))
    for parent in sorted(split_parents)[:MAX_LISTED_NAMES]:
        for name in filter(SPLIT_NAME.fullmatch, source.list_cached(parent).directories):
            if get_split_role(name) in roles and is_empty_directory(source, paths.join(parent, name)):
                yield name


def find_missing_shards(shard_paths: Iterable[str]) -> Iterator[DatasetFinding]:
    """Report gaps among zero-padded shard numbers, and fewer shards than `-of-N` states."""
    numbers_by_series = defaultdict[tuple[str, int, str | None, str], set[int]](set)
    for path in shard_paths:
        total = None
        if match := NAME_WITH_TOTAL.fullmatch(path):
            total = match["total"]
            path = match["stem"] + match["extension"]
        if shard := SHARD_NAME.fullmatch(path):
            series = (shard["prefix"], len(shard["number"]), total, shard["extension"])
            numbers_by_series[series].add(int(shard["number"]))
    for (prefix, digit_count, total, extension), numbers in sorted(numbers_by_series.items(), key=str):
        expected = range(min(numbers), max(numbers) + 1)
        if total:  # numbering starts at 0 or 1
            expected = range(1, int(total) + 1) if int(total) in numbers else range(int(total))
        missing = list(islice((number for number in expected if number not in numbers), MAX_LISTED_NAMES + 1))
        if missing:
            missing_text = join_names(f"{number:0{digit_count}}" for number in missing)
            message = f"The shards {paths.to_uri(prefix)}*{extension} lack the numbers {missing_text}."
            yield DatasetFinding("config-mismatch", message)
