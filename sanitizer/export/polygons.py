"""Reduces each object to a single polygon ring, which is all that a YOLO label line can store."""

import numpy as np
import pyarrow.compute as pc

from sanitizer.arrays import FloatArray, IndexArray
from sanitizer.export.boxes import ExportBoxes

MAX_COMPARED_POINTS = 512


def build_single_rings(boxes: ExportBoxes) -> tuple[IndexArray, FloatArray]:
    """Return the box index of each point, in ascending order, and the points in pixels, with shape (point count, 2).

    A box without a polygon contributes its four corners, and a polygon of several rings is merged into one.
    """
    polygons = boxes.rows.field("polygon")
    ring_counts = boxes.count_polygon_rings()

    rings = polygons.filter(ring_counts == 1).flatten()
    index_chunks = [np.repeat(np.flatnonzero(ring_counts == 1), pc.list_value_length(rings).to_numpy() // 2)]
    coordinate_chunks = [rings.flatten().to_numpy()]

    plain_indices = np.flatnonzero(ring_counts == 0)
    left, top = boxes.min_corner[:, plain_indices]
    right, bottom = boxes.max_corner[:, plain_indices]
    index_chunks.append(np.repeat(plain_indices, 4))
    coordinate_chunks.append(np.stack([left, top, right, top, right, bottom, left, bottom]).T.ravel())

    for box_index in np.flatnonzero(ring_counts > 1):
        merged_ring = _merge_rings([ring.values.to_numpy().reshape(-1, 2) for ring in polygons[box_index]])
        index_chunks.append(np.full(len(merged_ring), box_index))
        coordinate_chunks.append(merged_ring.ravel())

    box_indices = np.concatenate(index_chunks)
    order = np.argsort(box_indices, kind="stable")
    return box_indices[order], np.concatenate(coordinate_chunks).reshape(-1, 2)[order]


def _merge_rings(rings: list[FloatArray]) -> FloatArray:
    """Connect `rings` at their nearest points. Each connection is traversed in both directions, so it adds no area."""
    merged = rings[0]
    for ring in rings[1:]:
        strides = [len(points) // MAX_COMPARED_POINTS + 1 for points in (merged, ring)]
        distances = np.square(merged[:: strides[0], None] - ring[None, :: strides[1]]).sum(axis=2)
        merged_index, ring_index = np.multiply(np.unravel_index(distances.argmin(), distances.shape), strides)
        merged = np.concatenate(
            [merged[: merged_index + 1], ring[ring_index:], ring[: ring_index + 1], merged[merged_index:]]
        )
    return merged
