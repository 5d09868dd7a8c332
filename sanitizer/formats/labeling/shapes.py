"""Converts the shapes of labeling tools to annotations: a box, and any polygon or mask that it encloses."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, cycle, starmap
from math import cos, hypot, isfinite, nan, pi, radians, sin
from operator import truediv
from typing import Any, TypeVar

import pyarrow as pa

from sanitizer.formats.coco.rle import InvalidRleError, compute_rle_extent
from sanitizer.formats.labeling.masks import convert_runs
from sanitizer.formats.labeling.values import RecordError, describe_value, parse_class_name
from sanitizer.formats.labels import NUMBER_TYPES, LabelTableBuilder
from sanitizer.model import Task
from sanitizer.schemas import MALFORMED, UNSUPPORTED_SHAPE, UNSUPPORTED_TAG

ELLIPSE_POINT_COUNT = 32
UNIT_CIRCLE = [
    (cos(2 * pi * n / ELLIPSE_POINT_COUNT), sin(2 * pi * n / ELLIPSE_POINT_COUNT)) for n in range(ELLIPSE_POINT_COUNT)
]

Shape = TypeVar("Shape")
Point = Sequence[float]
PlainBox = tuple[Any, Sequence[Any]]
"""A class name, and the numbers of a box."""
_parse_cached_name = lru_cache(1 << 14, typed=True)(parse_class_name)


@dataclass(frozen=True)
class ParseOptions:
    """What a parser needs to know of its dataset. All of it is part of the facts cache's key."""

    record_name: str
    task: Task | None = None
    """The task that the settings or the document state."""
    has_image_classes: bool = False
    keypoint_shape: tuple[int, int] | None = None
    is_multi_label: bool = False


class ShapeBuilder(LabelTableBuilder):
    """Adds shapes in pixels to the current label. The methods raise RecordError for a malformed shape.

    A `label` is a class name, or a class id if it is a float.
    """

    def __init__(self, options: ParseOptions) -> None:
        super().__init__(options.record_name, numbers_are_text=True)
        self.options = options
        self.pixels_per_unit = (1.0, 1.0)
        """The divisors of x and y, for a format whose boxes are fractions of the image size."""
        self._line = 0

    def add_shapes(
        self, shapes: Iterable[tuple[int, Shape]], add_shape: Callable[["ShapeBuilder", Shape], None]
    ) -> None:
        """Call `add_shape` for each of the numbered `shapes`, and record its RecordError under that number."""
        for line, shape in shapes:
            self._line = line
            try:
                add_shape(self, shape)
            except RecordError as error:
                self.add_problem(MALFORMED, self._line, str(error))

    def add_plain_boxes(self, boxes: Iterable[PlainBox], convert: Callable[..., Sequence[float]] | None = None) -> bool:
        """Add all shapes of a label at once, several times faster than `add_shapes`. `convert` returns a box's corners.

        Return False, and add none, if a value is irregular or `boxes` raises, so that `add_shapes` names the cause.
        """
        try:
            labels, rows = zip(*boxes, strict=True)
            names = list(map(_parse_cached_name, labels))
            if self.options.task == "obb" or not NUMBER_TYPES.issuperset(map(type, numbers := [*chain(*rows)])):
                return False
            corners = [*map(float, chain(*starmap(convert, rows)) if convert else numbers)]
            if not isfinite(sum(numbers) + sum(corners)):
                return False
        except (RecordError, LookupError, TypeError, ValueError, OverflowError):
            return False
        self._lines += range(1, len(names) + 1)
        self._class_ids += [nan] * len(names)
        self._class_names += names
        self._box_values += corners
        return True

    def add_box(self, label: Any, corners: Sequence[float], degrees: float = 0, pivot: Point | None = None) -> None:
        """Add a box that is turned clockwise about `pivot`, by default its center."""
        left, top, right, bottom = corners
        if (degrees % 360 or self.options.task == "obb") and left < right and top < bottom:
            points = [(left, top), (right, top), (right, bottom), (left, bottom)]
            self.add_rotated_box(
                label, _rotate_points(points, degrees, pivot or ((left + right) / 2, (top + bottom) / 2))
            )
        else:
            self._add_corners(label, corners)

    def add_rotated_box(self, label: Any, ring: list[float]) -> None:
        if len(ring) != 8:
            raise RecordError(f"a rotated box has {len(ring)} coordinates, not 8")
        self._add_corners(label, compute_extent(ring))
        self.set_field("polygon", [self._convert_units(ring)])
        self.set_field("rotated", True)

    def add_polygon(self, label: Any, rings: list[list[float]]) -> None:
        self._add_corners(label, compute_extent([value for ring in rings for value in ring]))
        self.set_field("polygon", list(map(self._convert_units, rings)))

    def add_ellipse(self, label: Any, center: Point, radii: Point, degrees: float = 0) -> None:
        """Add an ellipse as a polygon. Tools let it cross the edge, so it is clipped if its center is in the image."""
        x, y = center
        radius_x, radius_y = radii
        if min(radii) < 0:
            raise RecordError(f"the radii {describe_value(radii)} are negative")
        angle = radians(degrees)
        half_width = hypot(radius_x * cos(angle), radius_y * sin(angle))
        half_height = hypot(radius_x * sin(angle), radius_y * cos(angle))
        corners = [x - half_width, y - half_height, x + half_width, y + half_height]
        ring = _rotate_points([(x + radius_x * dx, y + radius_y * dy) for dx, dy in UNIT_CIRCLE], degrees, center)
        size = self.declared_size or (0, 0)
        if 0 < x < size[0] and 0 < y < size[1]:
            corners = _clip_coordinates(corners, size)
            ring = _clip_coordinates(ring, size)
        self._add_corners(label, corners)
        self.set_field("polygon", [self._convert_units(ring)])

    def add_mask(self, label: Any, runs: Sequence[float], window: Sequence[float]) -> None:
        """Add a mask of the declared image size. `masks.convert_runs` describes `runs` and `window`."""
        mask = convert_runs(runs, window, self.declared_size or (0, 0))
        try:
            extent = compute_rle_extent(mask, None)
        except InvalidRleError as error:
            raise RecordError(f"the mask {error}") from None
        self._add_corners(label, extent)
        self.set_field("rle", json.dumps(mask))
        self.set_field("rle_extent", extent)

    def report_shape(self, kind: str, label: Any) -> None:
        """Record that an object's shape of this `kind` is left out."""
        self.add_problem(UNSUPPORTED_SHAPE, self._line, f"the {kind} of {describe_value(label)} cannot be represented")

    def add_tags(self, tags: Sequence[Any]) -> None:
        """Add the `tags` of the whole image as its classes, or record that they are left out.

        The plan has the first tag, which is the class in a dataset with one for each image.
        """
        if self.options.has_image_classes:
            names = list(dict.fromkeys(map(parse_class_name, tags)))
            if self.options.is_multi_label:
                self.set_label_field("class_names", names)
            elif len(names) > 1:
                self.add_problem(UNSUPPORTED_SHAPE, None, f"The image has several classes: {describe_value(names)}")
        elif tags:
            description = f"The tags {describe_value(tags)} are not kept in a dataset of boxes"
            self.add_problem(UNSUPPORTED_TAG, None, description)

    def report_field(self, kind: Any) -> None:
        """Record that a value of this `kind`, which marks no object, is left out."""
        self.add_problem(UNSUPPORTED_TAG, self._line, f"the value of type {describe_value(kind)} is not kept")

    def _add_corners(self, label: Any, corners: Sequence[float]) -> None:
        parse_name = _parse_cached_name if type(label) is str else parse_class_name
        name = None if type(label) is float else parse_name(label)
        box = self._convert_units(corners)
        if not isfinite(sum(box)):
            raise RecordError("it has a number too large to compute with")
        self.append_annotation(self._line, nan if name else label, name, box)

    def _convert_units(self, coordinates: Sequence[float]) -> list[float]:
        if self.pixels_per_unit == (1, 1):
            return list(coordinates)
        return list(map(truediv, coordinates, cycle(self.pixels_per_unit)))


AddLabel = Callable[[ShapeBuilder, bytes], None]


def parse_labels(contents: Sequence[bytes], add_label: AddLabel, options: ParseOptions) -> pa.Table:
    """Return a `LABEL_FACTS` row for each of `contents`."""
    builder = ShapeBuilder(options)
    for content in contents:
        builder.begin_label()
        try:
            add_label(builder, content)
        except RecordError as error:
            builder.add_problem(MALFORMED, None, f"The label is malformed: {error}")
    return builder.build_table()


def compute_extent(coordinates: Sequence[float]) -> list[float]:
    """Return the left, top, right and bottom of the points x, y, x, y, ..."""
    x_values = sorted(coordinates[::2])  # faster than both `min` and `max`
    y_values = sorted(coordinates[1::2])
    return [x_values[0], y_values[0], x_values[-1], y_values[-1]]


def compute_corners(center_x: float, center_y: float, width: float, height: float) -> list[float]:
    return [center_x - width / 2, center_y - height / 2, center_x + width / 2, center_y + height / 2]


def _rotate_points(points: Sequence[Point], degrees: float, pivot: Point) -> list[float]:
    """Return x, y, x, y, ... for `points` turned clockwise on the screen, where y points down."""
    cosine = cos(radians(degrees))
    sine = sin(radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x, y in points]
    return [value for x, y in offsets for value in (pivot[0] + x * cosine - y * sine, pivot[1] + x * sine + y * cosine)]


def _clip_coordinates(coordinates: Sequence[float], size: Point) -> list[float]:
    return [min(max(value, 0), size[index % 2]) for index, value in enumerate(coordinates)]
