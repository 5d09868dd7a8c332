"""Detects the box format of a table from the roles of its columns."""

import re
from typing import TYPE_CHECKING

from sanitizer.errors import UsageError
from sanitizer.formats.box_columns import BOX_LIKE_NAME, get_box_format
from sanitizer.formats.dataset import BoxFormat
from sanitizer.formats.table.columns import CENTER_ROLES, CORNER_ROLES, SIZE_ROLES, find_box_roles
from sanitizer.formats.table.rows import TableReader

if TYPE_CHECKING:
    from sanitizer.config import Settings

# A pattern in the name of a coordinate, and what replaces it in the name of the coordinate on the other axis.
AXIS_PAIRS = (("x", "y"), ("col", "row"), ("left", "top"), ("right", "bottom"), ("^l$", "t"), ("^r$", "b"))


def detect_box_format(table: TableReader, path: str, settings: "Settings", is_open_images: bool) -> BoxFormat | None:
    """Return None if `table` has no boxes. Raise UsageError if it seems to have box columns that are not usable."""
    roles = table.index_by_role.keys()
    is_normalized = settings.table.units == "shares" if settings.table.units else is_open_images
    if box_roles := find_box_roles(table.index_by_role):
        if box_roles in (("boxes",), CORNER_ROLES):
            return get_box_format("corners", is_normalized)
        if box_roles in (("bbox",), ("objects",)):
            return get_box_format(settings.table.bbox, is_normalized)
        return get_box_format("size" if box_roles == SIZE_ROLES else "centers", is_normalized)
    other_names = [name for name in table.column_names if name not in table.indicator_names.values()]
    if roles & {*CORNER_ROLES, *SIZE_ROLES, *CENTER_ROLES} or _has_box_like_columns(other_names):
        raise UsageError(
            f"the box columns of {path} are incomplete or unknown ({', '.join(table.column_names[:12])}); "
            "name them with --set 'table.columns={x_min: NAME, ...}', or {x_center: NAME, ...} for centers; "
            "or pass the directory of the images with --format images"
        )
    return None


def _has_box_like_columns(column_names: list[str]) -> bool:
    """Return whether a name matches `BOX_LIKE_NAME`, or there are two pairs such as `x0`, `y0` and `xend`, `yend`."""
    lowercase_names = {name.lower() for name in column_names}
    pair_count = sum(
        any(
            name[: match.start()] + replacement + name[match.end() :] in lowercase_names
            for match in re.finditer(pattern, name)
        )
        for name in lowercase_names
        for pattern, replacement in AXIS_PAIRS
    )
    return pair_count >= 2 or any(map(BOX_LIKE_NAME.search, column_names))
