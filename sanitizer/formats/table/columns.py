"""Assigns roles, such as `image` and `x_min`, to the columns of a table by their names.

`name_by_role` is the setting `table.columns`, which takes precedence over `ALIASES_BY_ROLE`.
"""

import re
from collections.abc import Mapping, Sequence

from sanitizer.errors import build_unknown_name_error
from sanitizer.storage import paths

# The normalized column names that each role accepts, in order of precedence.
ALIASES_BY_ROLE = {
    "image": "image imagepath filename filepath file path imagefilename imagename img imgpath imageid frame",
    "class": "classname class label labelname category categoryname classid categoryid "
    "labels classes classnames categories tags target name",
    "split": "split subset set",
    "boxes": "boxes",
    "objects": "objects",
    "bbox": "bbox box",
    "x_min": "xmin x1 left x bboxx roix1",
    "y_min": "ymin y1 top y bboxy roiy1",
    "x_max": "xmax x2 right roix2",
    "y_max": "ymax y2 bottom roiy2",
    "x_center": "xcenter xcentre centerx centrex cx xc",
    "y_center": "ycenter ycentre centery centrey cy yc",
    "box_width": "w boxwidth bboxwidth bboxw",
    "box_height": "h boxheight bboxheight bboxh",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "crowd": "iscrowd crowd isgroupof",
    "caption": "caption captions text prompt",
    "other_captions": "othercaptions",
}
CAPTION_ROLES = ("caption", "other_captions")
CORNER_ROLES = ("x_min", "y_min", "x_max", "y_max")
SIZE_ROLES = ("x_min", "y_min", "box_width", "box_height")
CENTER_ROLES = ("x_center", "y_center", "box_width", "box_height")
NESTED_BOX_ROLES = (("boxes",), ("objects",))
BOX_ROLES = (("boxes",), CORNER_ROLES, SIZE_ROLES, ("bbox",), CENTER_ROLES, ("objects",))
"""Each set of column roles that defines a box, in order of precedence."""
NON_CLASS_NAME = re.compile(
    r"|unnamed.*|index|.*id|score|conf.*|prob.*|area|depth|source|difficult|truncated|occluded|pose"
)


def validate_column_setting(path: str, column_names: list[str], name_by_role: Mapping[str, str]) -> None:
    """Raise UsageError if `name_by_role` has an unknown role, or a column that the table at `path` lacks."""
    for role, name in name_by_role.items():
        if role not in ALIASES_BY_ROLE:
            raise build_unknown_name_error("role in table.columns", role, ALIASES_BY_ROLE)
        if _normalize_name(name) not in map(_normalize_name, column_names):
            raise build_unknown_name_error(f"column of {paths.get_name(path)}", name, column_names)


def assign_roles(column_names: Sequence[str], name_by_role: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each role that has a column. Of columns with the same name, the first is used."""
    unassigned = {_normalize_name(name): index for index, name in reversed(list(enumerate(column_names)))}
    index_by_role = {}
    for role, name in name_by_role.items():
        if _normalize_name(name) in unassigned:
            index_by_role[role] = unassigned.pop(_normalize_name(name))
    for role, aliases in ALIASES_BY_ROLE.items():
        present_aliases = [alias for alias in aliases.split() if alias in unassigned]
        # In a table with a row for each box, text belongs to the box.
        is_excluded = role in CAPTION_ROLES and index_by_role.keys() & {"bbox", "x_min", "x_center"}
        if role not in index_by_role and present_aliases and not is_excluded:
            index_by_role[role] = unassigned.pop(present_aliases[0])

    roles = index_by_role.keys()
    has_box_position = "x_min" in roles or ("x_center" in roles and not roles & {"bbox", "boxes"})
    if has_box_position and not roles & {"x_max", "box_width"}:  # then `width` and `height` are those of the box
        for dimension in ("width", "height"):
            index = unassigned.pop(dimension) if dimension in unassigned else index_by_role.pop(dimension, None)
            if index is not None:
                index_by_role[f"box_{dimension}"] = index
    class_candidates = [index for name, index in unassigned.items() if not NON_CLASS_NAME.fullmatch(name)]
    if has_box_position and "class" not in index_by_role and len(class_candidates) == 1:
        index_by_role["class"] = class_candidates[0]
    return index_by_role


def find_box_roles(index_by_role: Mapping[str, int]) -> tuple[str, ...]:
    """Return the first of `BOX_ROLES` that a table has, or an empty tuple."""
    return next((roles for roles in BOX_ROLES if index_by_role.keys() >= set(roles)), ())


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())
