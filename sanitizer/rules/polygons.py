"""The polygons and keypoints of a batch as flat arrays, in pixels. A row is an entry of `geometry.Boxes`."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from sanitizer.arrays import BoolArray, FloatArray, IndexArray
from sanitizer.arrow import build_list_array, get_list_indices

X, Y, VISIBILITY = range(3)
VISIBLE = 2


class Polygons:
    """The polygon of each row, as zero or more rings. Public arrays have one entry for each row.

    `rings` are lists of x, y, x, y, ...; `ring_rows` is the row of each ring, and `scale` converts a row to pixels.
    """

    def __init__(self, rings: pa.Array, ring_rows: IndexArray, scale: FloatArray) -> None:
        self._row_count = scale.shape[1]
        self._ring_rows = ring_rows
        self._ring_lengths = rings.value_lengths().to_numpy()
        # The following have one entry for each coordinate value.
        self._ring_indices, self._offsets = get_list_indices(rings)
        self._rows = ring_rows[self._ring_indices]
        self._axes = self._offsets & 1
        self._values = rings.flatten().to_numpy() * scale[self._axes, self._rows]

        self.is_present: BoolArray = self._has_any_ring(np.ones(len(rings), bool))

    @cached_property
    def extent(self) -> tuple[FloatArray, FloatArray]:
        """The low and high corners of each row's bounding box; infinite where it has no polygon."""
        low = np.full(2 * self._row_count, np.inf)
        high = np.full(2 * self._row_count, -np.inf)
        flat_indices = self._axes * self._row_count + self._rows
        np.minimum.at(low, flat_indices, self._values)
        np.maximum.at(high, flat_indices, self._values)
        return low.reshape(2, -1), high.reshape(2, -1)

    @cached_property
    def is_incomplete(self) -> BoolArray:
        """Whether a ring has fewer than three points, or an odd number of values."""
        return self._has_any_ring((self._ring_lengths < 6) | (self._ring_lengths % 2 == 1))

    @cached_property
    def is_closed(self) -> BoolArray:
        """Whether a ring ends on its first point, as Roboflow writes them."""
        ends = np.cumsum(self._ring_lengths)
        starts = ends - self._ring_lengths
        is_equal = [self._values[starts + axis] == self._values[ends - 2 + axis] for axis in (X, Y)]
        return self._has_any_ring(is_equal[X] & is_equal[Y])

    @cached_property
    def area(self) -> FloatArray:
        """The unsigned area of the triangle fan from each ring's first point: positive if a ring crosses itself."""
        has_next_point = self._offsets + 4 <= self._ring_lengths[self._ring_indices]
        edge_starts = np.flatnonzero((self._axes == X) & has_next_point)
        ring_starts = edge_starts - self._offsets[edge_starts]
        x1, y1, x2, y2 = (self._values[edge_starts + step] - self._values[ring_starts + step % 2] for step in range(4))
        return _sum_by_row(self._rows[edge_starts], np.abs(x1 * y2 - x2 * y1) / 2, self._row_count)

    @cached_property
    def checksum(self) -> FloatArray:
        return _sum_by_row(self._rows, self._values * np.sqrt(self._offsets + 2), self._row_count)

    def build_column(self, is_valid: BoolArray, should_clip: BoolArray, image_size: FloatArray) -> pa.Array:
        """Return the list of rings of each row; null where it has none or `is_valid` is false."""
        clipped_values = self._values.clip(0, image_size[self._axes, self._rows])
        values = pa.array(np.where(should_clip[self._rows], clipped_values, self._values))
        is_kept = is_valid[self._ring_rows]
        rings = build_list_array(self._ring_indices, values, len(self._ring_rows)).filter(is_kept)
        return build_list_array(self._ring_rows[is_kept], rings, self._row_count, ~(self.is_present & is_valid))

    def _has_any_ring(self, selected_rings: BoolArray) -> BoolArray:
        return np.bincount(self._ring_rows[selected_rings], minlength=self._row_count) > 0


class Keypoints:
    """The keypoints of all rows. `points` has x, y and visibility along its first axis; `rows` is each point's row."""

    def __init__(self, points: FloatArray, rows: IndexArray, scale: FloatArray) -> None:
        self._row_count = scale.shape[1]
        self.rows = rows
        self.coordinates: FloatArray = points[:VISIBILITY] * scale[:, rows]
        self.visibility: FloatArray = points[VISIBILITY]
        self.count_by_row: IndexArray = np.bincount(rows, minlength=self._row_count)

    def find_first_points(self, selected: BoolArray) -> IndexArray:
        """Return the one-based number of each row's first `selected` point, or 0 where it has none."""
        indices = np.flatnonzero(selected)[::-1]  # reversed, because the last assignment to a row wins
        row_starts = np.cumsum(self.count_by_row) - self.count_by_row
        point_numbers = np.zeros(self._row_count, np.int64)
        point_numbers[self.rows[indices]] = indices - row_starts[self.rows[indices]] + 1
        return point_numbers

    @cached_property
    def checksum(self) -> FloatArray:
        weighted = self.coordinates[X] + np.e * self.coordinates[Y] + np.pi * self.visibility
        return _sum_by_row(self.rows, weighted, self._row_count)

    def build_column(self, is_valid: BoolArray, image_size: FloatArray) -> pa.Array:
        """Return each row's triples; null where it has none or `is_valid` is false. An unlabeled point is 0, 0, 0."""
        coordinates = np.where(self.visibility > 0, self.coordinates.clip(0, image_size[:, self.rows]), 0)
        is_kept = is_valid[self.rows]
        values = np.concatenate([coordinates, self.visibility[None]])[:, is_kept].T.ravel()
        is_null = (self.count_by_row == 0) | ~is_valid
        return build_list_array(self.rows[is_kept].repeat(3), pa.array(values), self._row_count, is_null)


def add_visibility(points: FloatArray) -> FloatArray:
    """Add a visibility to `points` that have only x and y. Tools write an absent point as 0, 0 or as -1 or less."""
    if len(points) == 3:
        return points
    is_absent = (points == 0).all(axis=0) | (points <= -1).all(axis=0)
    return np.concatenate([points, np.where(is_absent, 0, VISIBLE)[None]])


def _sum_by_row(rows: IndexArray, values: FloatArray, row_count: int) -> FloatArray:
    return np.bincount(rows, values, row_count).astype(np.float64)
