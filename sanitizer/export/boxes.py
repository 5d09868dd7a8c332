"""The boxes of a batch as columns, with rounding that keeps each box inside its image."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray, FloatArray, IndexArray, to_bool_array
from sanitizer.export.text import FRACTION_DECIMALS, PIXEL_DECIMALS, join_columns, round_pixels

STEPS_PER_SIDE = 10**FRACTION_DECIMALS  # a step is the last decimal of a normalized coordinate
MIN_SIZE_STEPS = 200  # a smaller size could round to zero in float32, and would be formatted with an exponent


def get_class_indices(class_ids: pa.Array, classes: Mapping[int, str]) -> pa.Array:
    """Return the index of each of `class_ids` among the keys of `classes`, or null if it is absent."""
    return pc.index_in(class_ids, pa.array(classes.keys(), pa.int64()))


@dataclass(frozen=True)
class ExportBoxes:
    """Boxes, clipped to their images. The corners and `image_size` are in pixels, with shape (2, box count): x, y."""

    rows: pa.Array
    """The box structs of the manifest."""
    sample_indices: IndexArray
    class_indices: IndexArray
    """Indices into the class list; -1 for a class that is not in it."""
    min_corner: FloatArray
    max_corner: FloatArray
    image_size: FloatArray
    was_clipped: BoolArray

    @classmethod
    def from_manifest(cls, samples: pa.RecordBatch, classes: Mapping[int, str]) -> "ExportBoxes":
        """Return the boxes of all `samples`, in order."""
        rows = samples["boxes"].flatten()
        sample_indices = pc.list_parent_indices(samples["boxes"]).to_numpy()
        sides = [samples[side].to_numpy(zero_copy_only=False)[sample_indices] for side in ("width", "height")]
        image_size = np.stack(sides).astype(np.float64)
        corners = np.array([[rows.field(f"{axis}_{end}").to_numpy() for axis in "xy"] for end in ("min", "max")])
        clipped = corners.clip(0, image_size)
        class_indices = get_class_indices(rows.field("class_id"), classes).fill_null(-1).to_numpy()
        was_clipped = (np.abs(clipped - corners) > 10**-PIXEL_DECIMALS).any(axis=(0, 1))
        return cls(rows, sample_indices, class_indices, clipped[0], clipped[1], image_size, was_clipped)

    def __len__(self) -> int:
        return len(self.rows)

    def select_rows(self, mask: BoolArray) -> "ExportBoxes":
        arrays = {name: array[..., mask] for name, array in vars(self).items() if name != "rows"}
        return ExportBoxes(self.rows.filter(mask), **arrays)

    def has_field(self, field: str) -> BoolArray:
        """Return which boxes have a value for `field`: `polygon`, `rle` or `keypoints`."""
        column = self.rows.field(field)
        return to_bool_array(column.is_valid() if field == "rle" else pc.greater(pc.list_value_length(column), 0))

    @property
    def is_crowd(self) -> BoolArray:
        return to_bool_array(self.rows.field("crowd"))

    @property
    def is_difficult(self) -> BoolArray:
        return to_bool_array(self.rows.field("difficult"))

    @property
    def has_area(self) -> BoolArray:
        """Which boxes have a positive area after rounding."""
        return np.asarray((round_pixels(self.max_corner) > round_pixels(self.min_corner)).all(axis=0))

    def compute_pixel_xywh(self) -> list[FloatArray]:
        """Return left, top, width and height.

        The size is derived from the rounded corners, so that left plus width never exceeds the image's width.
        """
        min_corner = round_pixels(self.min_corner)
        return [*min_corner, *round_pixels(round_pixels(self.max_corner) - min_corner)]

    def format_normalized_xywh(self) -> pa.Array:
        """Return `x_center y_center width height` for each box, as fractions of the image size.

        Rounding the center and the size independently can move an edge half a step outside the image, which
        albumentations rejects. The size is therefore limited to twice the center's distance to the nearest edge.
        The limit still holds after parsing as float32, since halving is exact.
        """
        center = np.rint((self.min_corner + self.max_corner) / 2 / self.image_size * STEPS_PER_SIDE)
        center = center.clip(MIN_SIZE_STEPS // 2, STEPS_PER_SIDE - MIN_SIZE_STEPS // 2)
        size = np.rint((self.max_corner - self.min_corner) / self.image_size * STEPS_PER_SIDE)
        size = size.clip(MIN_SIZE_STEPS, 2 * np.minimum(center, STEPS_PER_SIDE - center))
        x, y = center / STEPS_PER_SIDE
        width, height = size / STEPS_PER_SIDE
        return join_columns(x, " ", y, " ", width, " ", height)

    def get_keypoints(self, keypoint_count: int) -> FloatArray:
        """Return x, y and visibility, with shape (box count, `keypoint_count`, 3). An unlabeled point is all zeros."""
        column = self.rows.field("keypoints")
        is_complete = to_bool_array(pc.equal(pc.list_value_length(column), 3 * keypoint_count))
        values = column.filter(is_complete).flatten().to_numpy()
        points = np.zeros((len(self), keypoint_count, 3))
        points[is_complete] = values.reshape(int(is_complete.sum()), keypoint_count, 3)
        return np.nan_to_num(points, posinf=0, neginf=0)

    def count_polygon_rings(self) -> IndexArray:
        """Return the number of rings in the polygon of each box."""
        return pc.list_value_length(self.rows.field("polygon")).fill_null(0).to_numpy()
