"""Builds the SVG paths and axis ticks of histograms, heatmaps and bubble plots.

Plot coordinates run from 0 to 100, rightward and downward as in SVG.
"""

from collections.abc import Callable
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HEATMAP_GRID_SIZE = 20
HEATMAP_LEVEL_COUNT = 12
BUBBLE_GRID_SIZE = 50
MAX_BUBBLES = 250

Values = NDArray[Any]
Ticks = list[tuple[float, str]]
"""The coordinate and the label of each axis tick."""
Shapes = list[tuple[str, float]]
"""The SVG path and the opacity of each shape."""


class Plot(NamedTuple):
    """The data that the template macro `render_plot` draws."""

    title: str
    caption: str
    x_title: str
    y_title: str
    x_ticks: Ticks
    y_ticks: Ticks
    shapes: Shapes


def draw_histogram(title: str, caption: str, x_title: str, values: Values, bin_size: int, bin_count: int) -> Plot:
    """Return a histogram whose bins start at 0. `values` outside the range count toward the first or last bin."""
    counts = np.bincount((values // bin_size).astype(int).clip(0, bin_count - 1), minlength=bin_count)
    tick_values = compute_tick_values(counts.max())
    bin_width = 100 / bin_count
    path = ""
    for index, count in enumerate(counts.tolist()):
        if count:
            bar_height = max(100 * count / tick_values[-1], 0.5)
            path += f"M{(index + 0.08) * bin_width:.1f} 100v-{bar_height:.1f}h{0.84 * bin_width:.1f}V100z"
    stride = ceil(bin_count / 8)
    if bin_size == 1:  # a bin for a single value is labeled at its center
        x_ticks = [((index + 0.5) * bin_width, _format_tick(index)) for index in range(0, bin_count, stride)]
    else:  # a bin for a range is labeled at its edge
        edges = range(0, bin_count + 1, 2 * stride)
        x_ticks = [(index * bin_width, _format_tick(index * bin_size)) for index in edges]
    return Plot(title, caption, x_title, "images", x_ticks, flip_ticks(build_linear_ticks(tick_values)), [(path, 0.85)])


def draw_heatmap(x: Values, y: Values) -> Shapes:
    """Return one path per density level for the points (`x`, `y`), whose coordinates are in [0, 1]."""
    counts = np.bincount(_compute_cell_indices(x, y, HEATMAP_GRID_SIZE), minlength=HEATMAP_GRID_SIZE**2)
    levels = np.ceil(np.sqrt(counts / counts.max()) * HEATMAP_LEVEL_COUNT).astype(int)
    cell_size = 100 // HEATMAP_GRID_SIZE
    paths = [""] * (HEATMAP_LEVEL_COUNT + 1)
    for cell_index, level in enumerate(levels.tolist()):
        column, row = divmod(cell_index, HEATMAP_GRID_SIZE)
        paths[level] += f"M{column * cell_size} {row * cell_size}h{cell_size}v{cell_size}h-{cell_size}z"
    return [
        (path, round((level / HEATMAP_LEVEL_COUNT) ** 1.5, 2)) for level, path in enumerate(paths) if level and path
    ]


def draw_bubbles(x: Values, y: Values) -> Shapes:
    """Bin the points (`x`, `y`) in [0, 1] on a grid, and return a circle at the centroid of each densest cell."""
    cell_indices = _compute_cell_indices(x, y, BUBBLE_GRID_SIZE)
    counts = np.bincount(cell_indices)
    center_x, center_y = (100 * np.bincount(cell_indices, axis) / np.maximum(counts, 1) for axis in (x, y))
    shapes = []
    for index in np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_BUBBLES)]:
        radius = 1 + 4.5 * np.sqrt(counts[index] / counts.max())
        arcs = (f"a{radius:.1f} {radius:.1f} 0 0 0 {2 * direction * round(radius, 1):.1f} 0" for direction in (1, -1))
        shapes.append((f"M{center_x[index] - radius:.1f} {center_y[index]:.1f}{''.join(arcs)}", 0.55))
    return shapes


def compute_tick_values(max_value: float) -> list[int]:
    """Return values from 0 to at least `max_value`, in up to five steps of 1, 2 or 5 times a power of ten."""
    steps = (digit * 10**exponent for exponent in range(20) for digit in (1, 2, 5))
    step = next(step for step in steps if 5 * step >= max_value)
    return list(range(0, int(np.ceil(max_value)) + step, step))


def build_linear_ticks(tick_values: list[int]) -> Ticks:
    """Return the ticks of an axis that ends at the last of `tick_values`."""
    return [(100 * value / tick_values[-1], _format_tick(value)) for value in tick_values]


def build_percent_ticks(fractions: tuple[float, ...], scale: Callable[[float], float] = float) -> Ticks:
    """Return ticks that are labeled as percentages. `scale` maps a fraction to its position in [0, 1]."""
    return [(100 * scale(fraction), f"{fraction:.0%}") for fraction in fractions]


def flip_ticks(ticks: Ticks) -> Ticks:
    """Return `ticks` for a vertical axis whose values increase upward."""
    return [(100 - coordinate, label) for coordinate, label in ticks]


def _compute_cell_indices(x: Values, y: Values, grid_size: int) -> Values:
    """Return the column-major grid cell of each point. Coordinates are clipped to [0, 1], and NaN counts as 0."""
    column, row = (
        np.asarray(np.minimum(np.nan_to_num(axis).clip(0, 1) * grid_size, grid_size - 1), np.int64) for axis in (x, y)
    )
    return column * grid_size + row


def _format_tick(value: int) -> str:
    return f"{value / 1000:g}k" if value >= 10_000 else str(value)
