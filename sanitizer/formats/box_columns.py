"""The names and conventions of box columns, in tables and in the records of containers."""

import re

from sanitizer.formats.dataset import BoxFormat

BOX_LIKE_NAME = re.compile(
    r"(?i)cent(er|re)|^c[xy]$|^[xy]c$|[xy]_?(1|2|min|max)$|box|objects|region|annot"
    r"|^coord|polygon|segmentation|^(rects?|rectangles?|rois?|points|shapes)$"
)


def get_box_format(convention: str | None, is_normalized: bool) -> BoxFormat:
    """`convention` is a value of the setting `table.bbox`."""
    if convention == "corners":
        return BoxFormat.CORNER_NORMALIZED if is_normalized else BoxFormat.CORNER_PIXELS
    if convention == "centers":
        return BoxFormat.CENTER_NORMALIZED if is_normalized else BoxFormat.CENTER_PIXELS
    return BoxFormat.SIZE_NORMALIZED if is_normalized else BoxFormat.SIZE_PIXELS
