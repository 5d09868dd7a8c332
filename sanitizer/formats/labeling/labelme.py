"""The `labelme` format: a JSON file per image, with a list of shapes."""

import re
from collections.abc import Iterable
from math import dist
from typing import Any

from sanitizer.formats.labeling.embedded_images import add_embedded_images
from sanitizer.formats.labeling.file_reader import FileReader
from sanitizer.formats.labeling.shapes import PlainBox, ShapeBuilder, compute_extent
from sanitizer.formats.labeling.values import (
    RecordError,
    describe_value,
    parse_json_object,
    parse_points,
    require_list,
    require_object,
)
from sanitizer.text import decode_text

# Old versions write the long `imageData` first.
SIGNATURE = re.compile(r'"shapes"\s*:\s*\[\s*\{[^{}]{0,500}"(?:label|points)"|"image(?:Path|Data)"\s*:')
SHAPE_START = re.compile(r'"shapes"\s*:\s*\[\s*\{')
SET_FLAG = re.compile(r'"flags"\s*:\s*\{[^{}]*:\s*true')
IGNORE_FLAG = "__ignore__"
# X-AnyLabeling writes a rectangle's four corners, and calls a rotated one `rotation`.
POINT_COUNTS = {"rectangle": (2, 4), "circle": (2,), "mask": (2,)}
ROTATED_TYPES = ("oriented_rectangle", "rotation")
UNSUPPORTED_TYPES = ("point", "points", "line", "linestrip")


def add_label(builder: ShapeBuilder, content: bytes) -> None:
    label = parse_json_object(decode_text(content))
    builder.set_declared_size(label.get("imageWidth"), label.get("imageHeight"))
    shapes = require_list(label.get("shapes"), "`shapes`")
    if shapes and builder.options.has_image_classes:
        raise RecordError("it has shapes, and the sampled files of its dataset have only flags")
    if not builder.add_plain_boxes(map(_read_plain_box, shapes), _sort_corners):
        builder.add_shapes(_group_polygons(shapes), _add_object)
    flags = require_object(label.get("flags") or {}, "`flags`")
    if flags.get(IGNORE_FLAG) and builder.options.has_image_classes:
        raise RecordError(f"it has the flag {IGNORE_FLAG} instead of a class")
    builder.add_tags([name for name, is_set in flags.items() if is_set])


def has_only_flags(texts: Iterable[str]) -> bool:
    """Return whether one of `texts` has a set flag, and none has a shape."""
    has_flag = False
    for text in texts:
        if SHAPE_START.search(text):
            return False
        has_flag |= bool(SET_FLAG.search(text))
    return has_flag


def _read_plain_box(shape: Any) -> PlainBox:
    if shape["shape_type"] != "rectangle":
        raise RecordError("it is not a plain box")
    (x1, y1), (x2, y2) = shape["points"]
    return shape["label"], (x1, y1, x2, y2)


def _sort_corners(x1: float, y1: float, x2: float, y2: float) -> tuple[float, ...]:
    return (x1 if x1 < x2 else x2, y1 if y1 < y2 else y2, x2 if x1 < x2 else x1, y2 if y1 < y2 else y1)


def _group_polygons(shapes: list[Any]) -> Iterable[tuple[int, list[Any]]]:
    """Return the number and the shapes of each object. Polygons of one label and `group_id` are one object."""
    objects: dict[object, tuple[int, list[Any]]] = {}
    for number, shape in enumerate(shapes, 1):
        is_part = type(shape) is dict and type(shape.get("group_id")) is int and _get_type(shape) == "polygon"
        key = (describe_value(shape.get("label")), shape["group_id"]) if is_part else number
        objects.setdefault(key, (number, []))[1].append(shape)
    return objects.values()


def _get_type(shape: dict[str, Any]) -> str:
    shape_type = shape.get("shape_type") or "polygon"
    return shape_type if type(shape_type) is str else describe_value(shape_type)


def _add_object(builder: ShapeBuilder, shapes: list[Any]) -> None:
    shape_type = _get_type(require_object(shapes[0], "it"))
    label = shapes[0].get("label")
    rings = [parse_points(shape.get("points")) for shape in shapes]
    points = rings[0]
    if shape_type in POINT_COUNTS and len(points) // 2 not in POINT_COUNTS[shape_type]:
        raise RecordError(f"the {shape_type} has {len(points) // 2} points, not 2")
    if shape_type == "rectangle":
        builder.add_box(label, compute_extent(points))  # the corners are in drawing order
    elif shape_type == "polygon":
        builder.add_polygon(label, rings)
    elif shape_type == "circle":
        builder.add_ellipse(label, points[:2], [dist(points[:2], points[2:])] * 2)
    elif shape_type in ROTATED_TYPES:
        builder.add_rotated_box(label, points)
    elif shape_type == "mask":
        left, top, right, bottom = compute_extent(points)
        builder.add_box(label, [left, top, right + 1, bottom + 1])  # the points are the first and the last pixel
        builder.report_shape("bitmap within the box", label)
    elif shape_type in UNSUPPORTED_TYPES:
        builder.report_shape(shape_type, label)
    else:
        raise RecordError(f"the shape type {describe_value(shape_type)} is unknown")


READER = FileReader("labelme", "json", SIGNATURE, "Shape", add_label, add_embedded_images, has_only_tags=has_only_flags)
FORMAT = READER.create_format()
