"""Extracts the values that may refer to images from a document of unknown format."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from sanitizer.codecs import is_image_name
from sanitizer.formats.accounting.excerpts import MAX_VALUE_LENGTH
from sanitizer.formats.splits import SPLIT_NAME

DELIMITERS = re.compile(r"""[<>",;|?{}\[\]\x00-\x1f\ufffd]|:\s""")
CHECKSUM_PREFIX = re.compile(r"(?m)^[0-9a-f]{32,} [ *]")
LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}-")
IMAGE_COLUMN = re.compile(r"(?i)\W*(id|(image|img|file|frame|photo|path|name)[\w ]*)\W*")
# Outside an image column, a value counts as a stem only if it matches this: a small number could be anything.
DISTINCTIVE_STEM = re.compile(r"[0-9]{5,}|(?=.*[0-9])(?=.*[^0-9.eE+-]).{3,}")


class ImageReferences(NamedTuple):
    """The values of a document that may refer to images."""

    names: list[str]
    """Values that may be the file name of an image."""
    stems: list[str]
    """Values that may be the file name of an image without its extension."""
    is_plain_list: bool
    """Whether the text holds only names, and therefore no labels."""


def extract_image_references(text: str) -> ImageReferences:
    """Split `text` at the delimiters of JSON, XML and CSV, and classify the resulting values."""
    text = CHECKSUM_PREFIX.sub("", text)
    values = {value.strip(" ':") for value in DELIMITERS.split(text) if len(value) <= MAX_VALUE_LENGTH} - {""}
    base_names = {_get_base_name(token) for value in values for token in (value, *value.split())}
    base_names |= {LABEL_STUDIO_PREFIX.sub("", unquote(name)) for name in base_names}
    lines = text.splitlines()
    stems = set(filter(DISTINCTIVE_STEM.fullmatch, base_names))
    first_column = [DELIMITERS.split(line.lstrip('"'), 1)[0] for line in lines]
    if first_column and IMAGE_COLUMN.fullmatch(first_column[0]):
        stems.update(first_column[1:])
    has_one_column = not any(DELIMITERS.search(line) or " " in line.strip() for line in lines)
    is_plain_list = has_one_column or all(
        is_image_name(value) or SPLIT_NAME.fullmatch(value) or IMAGE_COLUMN.fullmatch(value) for value in values
    )
    return ImageReferences(list(filter(is_image_name, base_names)), list(stems), is_plain_list)


def _get_base_name(value: str) -> str:
    return value.replace("\\", "/").rpartition("/")[2]
