"""Converts row-major run-length masks to COCO's column-major ones, without drawing them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sanitizer.formats.labeling.values import RecordError

MAX_MASK_SIDE = 1 << 20
MAX_RUN_COUNT = 1 << 20
BRUSH_CHANNELS = 4


def convert_runs(runs: Sequence[float], window: Sequence[float], image_size: tuple[float, float]) -> dict[str, Any]:
    """Return the COCO mask of `runs`, which alternate from background within `window`: left, top, width, height."""
    if not all(0 <= value <= MAX_MASK_SIDE and value % 1 == 0 for value in (*window, *image_size)):
        raise RecordError(f"the mask's position and sizes are not integers from 0 to {MAX_MASK_SIDE:,}")
    left, top, width, height, image_width, image_height = map(int, (*window, *image_size))
    if not (0 < width <= image_width - left and 0 < height <= image_height - top):
        raise RecordError(f"the mask does not lie within its image of {image_width}x{image_height}")
    if sum(runs) != width * height or any(run < 0 or run % 1 for run in runs):
        raise RecordError(f"the mask's runs do not cover its {width}x{height} pixels")
    edges = np.cumsum(np.array(runs, np.int64))[: len(runs) // 2 * 2]
    # A column's run ends where a pixel differs from the one above it: where the mask differs from itself moved down.
    starts, ends = np.sort(np.concatenate([edges, edges + width])).reshape(-1, 2).T
    lengths = ends - starts
    if lengths.sum() > MAX_RUN_COUNT:
        raise RecordError(f"the mask has over {MAX_RUN_COUNT:,} runs")
    indices = np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    rows, columns = np.divmod(indices, width)
    boundaries, counts = np.unique((columns + left) * image_height + rows + top, return_counts=True)
    pixel_count = image_width * image_height
    boundaries = boundaries[(counts == 1) & (boundaries < pixel_count)]  # a run can continue in the next column
    return {"size": [image_height, image_width], "counts": np.diff([0, *boundaries, pixel_count]).tolist()}


def decode_brush(data: list[Any]) -> list[int]:
    """Return the runs of the alpha channel of a Label Studio brush, starting with background.

    `data` is a bit stream: the count of RGBA values, their bit width, four bit widths of lengths, and then blocks
    that either repeat one value or list several.
    """
    if not all(type(byte) is int and 0 <= byte < 256 for byte in data):
        raise RecordError("`rle` is not a list of bytes")
    bits = "".join(f"{byte:08b}" for byte in data)
    offset = 0

    def read_integer(bit_count: int) -> int:
        nonlocal offset
        offset += bit_count
        if offset > len(bits):
            raise RecordError("`rle` is truncated")
        return int(bits[offset - bit_count : offset], 2)

    value_count = read_integer(32)
    value_width = read_integer(5) + 1
    length_widths = [read_integer(4) + 1 for _ in range(4)]
    runs = [0]
    index = 0
    while index < value_count:
        is_repeated = read_integer(1)
        length = read_integer(length_widths[read_integer(2)]) + 1
        for step in [length] if is_repeated else [1] * length:
            is_foreground = read_integer(value_width) > 0
            if alpha_count := min(index + step, value_count) // BRUSH_CHANNELS - index // BRUSH_CHANNELS:
                if is_foreground == len(runs) % 2:
                    runs.append(0)
                runs[-1] += alpha_count
            index += step
    return runs
