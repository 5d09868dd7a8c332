"""Reading image lists: text files such as `train.txt`, with one image path per line."""

import re
from collections.abc import Iterator

from sanitizer.codecs import CODEC_BY_EXTENSION, is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.documents import read_text_lines
from sanitizer.formats.list_text import COMMENT_LINE, parse_cell
from sanitizer.formats.pairing import ListEntry
from sanitizer.formats.path_resolver import PathResolver, normalize_slashes
from sanitizer.storage import paths
from sanitizer.text import redact_urls

MAX_LINE_LENGTH = 32_768
# An image path that further columns follow.
FIRST_COLUMN = re.compile(rf"""(?i)(.*?\.(?:{"|".join(CODEC_BY_EXTENSION)})["']?)[,;\t ]""")


def read_image_list(path: str, split: str | None, resolver: PathResolver) -> Iterator[ListEntry]:
    """Yield the entries of the list at `path`. Raise UsageError if it has entries and none is an image."""
    has_images = False
    first_non_image = None
    for line in map(redact_urls, _read_lines(path)):
        entry = parse_cell(line)
        if not is_image_name(entry) and (column := FIRST_COLUMN.match(line)):
            entry = parse_cell(column[1])
        if "\\" in entry:
            entry = normalize_slashes(entry)
        raw_directory, slash, name = entry.rpartition("/")
        if not name or (entry[0] in "#`" and _is_comment(entry, raw_directory, resolver)):
            continue
        if is_image_name(name):
            has_images = True
        elif not has_images:
            first_non_image = first_non_image or entry
            if not slash and "." not in name:  # a title or a heading
                continue
        if not paths.is_hidden(name) and "__MACOSX" not in raw_directory:
            yield ListEntry(split, resolver.resolve_directory(raw_directory or slash, name), name)
    if first_non_image and not has_images:
        raise UsageError(
            f"{path} is not a list of images: it starts with {first_non_image[:60]!r}, "
            "and no line has an image's extension"
        )


def _is_comment(entry: str, raw_directory: str, resolver: PathResolver) -> bool:
    """Return whether `entry` is a comment: `#1.jpg` is a file name, but `#data/1.jpg` is commented out."""
    if COMMENT_LINE.match(entry) or not is_image_name(entry):
        return True
    return raw_directory.startswith("#") and not resolver.has_directory(raw_directory)


def _read_lines(path: str) -> Iterator[str]:
    """Yield the lines of `path`. Bytes that are not UTF-8 are preserved, because file names may contain them."""
    try:
        for line in read_text_lines(path, MAX_LINE_LENGTH, "surrogateescape"):
            if "\0" in line or len(line) > MAX_LINE_LENGTH:
                raise UnicodeError
            yield line.rstrip("\r\n")
    except UnicodeError:
        raise UsageError(f"{path} is not a list of paths, one on each line; save it as UTF-8 text") from None
