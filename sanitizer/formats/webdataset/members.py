"""Splits the name of a tar member into a sample key and a field, as the webdataset library does."""

import re
from typing import NamedTuple

METADATA_MEMBER = re.compile(r"__[^/]*__(/|$)")
PRIMARY_IMAGE = "<image>"
"""The placeholder for a sample's main image among its fields, because loaders accept any of `jpg;png`."""
BOXES_FIELD = "<boxes>"
"""An extra field of a sample whose JSON member has a list of boxes, which may be empty."""
CORNERS_FIELD = "<corners>"
"""Accompanies `BOXES_FIELD` if the layout of the JSON defines a box as two corners."""


class MemberName(NamedTuple):
    """The parts of a member's name. Consecutive members with the same `key` form one sample."""

    key: str
    field: str
    """The text after the first dot of the base name, in lower case."""

    @property
    def is_hidden(self) -> bool:
        return self.key.endswith("/")


def parse_member_name(name: str) -> MemberName | None:
    """Split `name`, or return None for a member that the library skips.

    The key of a hidden file is its directory. The library skips such a file only if that directory is empty or its
    last component contains a dot.
    """
    directory, slash, base_name = name.rpartition("/")
    stem, dot, field = base_name.partition(".")
    if not dot or METADATA_MEMBER.match(name):
        return None
    if not stem and (not directory or "." in directory.rpartition("/")[2]):
        return None
    return MemberName(directory + slash + stem, field.lower())
