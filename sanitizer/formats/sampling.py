"""Inspecting a bounded sample of the directories and files of a large tree, for format detection."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from sanitizer.codecs import is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.documents import peek_text
from sanitizer.formats.source import Source
from sanitizer.storage import get_store, paths

MAX_SAMPLED_DIRECTORIES = 30
MAX_SAMPLED_FILES = 100
MAX_SAMPLED_TEXTS = 10  # counts only nonempty files, because background images have empty labels
PREFIX_BYTES = 1024
LABEL_ROW = re.compile(r'(?m)^[ \t"]*\d[\d.]*+(?:[ \t,;"]++[-+.\d][-+.\deE]*+){4}')


def sample_directories(source: Source, root: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the first directories of the tree `root` in breadth-first order, each with its first file names."""
    queue = [root]
    for directory in islice(queue, MAX_SAMPLED_DIRECTORIES):
        with suppress(UsageError):  # the full scan reports a directory that cannot be listed
            file_names, subdirectory_names = source.list_cached(directory)
            queue.extend(paths.join(directory, name) for name in subdirectory_names)
            yield directory, file_names


def sample_file_names(source: Source, root: str, directory_count: int = MAX_SAMPLED_DIRECTORIES) -> list[str]:
    """Return the file names in the first `directory_count` directories of `sample_directories`."""
    return [name for _, names in islice(sample_directories(source, root), directory_count) for name in names]


def has_mostly_containers(source: Source, name_pattern: str) -> bool:
    """Return whether files that match `name_pattern` outnumber images, whose directory often holds an archive too."""
    names = [] if source.is_file else sample_file_names(source, source.directory)
    return sum(bool(re.search(name_pattern, name)) for name in names) > sum(map(is_image_name, names))


def read_prefix(path: str, byte_count: int = PREFIX_BYTES) -> str:
    """Return the first `byte_count` bytes of `path` as text, or the empty string if it cannot be read."""
    with suppress(UsageError):
        return peek_text(path, byte_count) if get_store(path).is_file(path) else ""
    return ""


def find_first_label_file(candidates: Iterable[str]) -> str | None:
    """Return the first of `candidates` with a row of a class and a box. Caption files are named like labels too."""
    prefixes = ((path, read_prefix(path)) for path in islice(candidates, MAX_SAMPLED_FILES))
    texts = islice(((path, text) for path, text in prefixes if text.strip()), MAX_SAMPLED_TEXTS)
    return next((path for path, text in texts if LABEL_ROW.search(text)), None)
