"""Assigns roles to the features of an example, by the names that the Object Detection API, ImageNet and TFDS use."""

import re
from functools import lru_cache
from typing import NamedTuple

# The names that each role accepts, in order of precedence.
NAMES_BY_ROLE = {
    "image": "image/encoded image image_raw image_bytes img",
    "class": "image/class/label label labels class target",
    "class_text": "image/class/synset image/class/text",
    "caption": "image/caption captions/text caption captions text",
    "width": "image/width",
    "height": "image/height",
    "x_min": "image/object/bbox/xmin",
    "y_min": "image/object/bbox/ymin",
    "x_max": "image/object/bbox/xmax",
    "y_max": "image/object/bbox/ymax",
    "bbox": "objects/bbox faces/bbox bbox",  # TFDS flattens y_min, x_min, y_max, x_max of all boxes
    "box_class": "image/object/class/label image/object/bbox/label objects/label objects/type",
    "box_text": "image/object/class/text",
    "crowd": "image/object/is_crowd image/object/group_of objects/is_crowd",
    "difficult": "image/object/difficult objects/is_difficult",
}
MASK_NAME = re.compile(r"mask$|segmentation$|segmentation.*/encoded$")
LABEL_NAME = re.compile(r"mask$|segmentation$|/encoded$|box(es)?$|[xy]_?min$|keypoints?(/x)?$|labels?$")


class FeatureRoles(NamedTuple):
    name_by_role: dict[str, str]
    mask_names: list[str]
    """The features whose values are validated as images if they are PNG files."""
    unread_names: list[str]


@lru_cache(64)
def assign_roles(names: frozenset[str], configured_names: tuple[tuple[str, str], ...]) -> FeatureRoles:
    """`configured_names` are the items of the setting `table.columns`, which take precedence over `NAMES_BY_ROLE`."""
    name_by_role = {}
    for role, default_names in NAMES_BY_ROLE.items():
        candidates = [name for configured_role, name in configured_names if configured_role == role]
        if name := next(filter(names.__contains__, candidates or default_names.split()), None):
            name_by_role[role] = name
    other_names = sorted(names.difference(name_by_role.values()))
    return FeatureRoles(
        name_by_role, list(filter(MASK_NAME.search, other_names)), list(filter(LABEL_NAME.search, other_names))
    )
