"""Validating a segmentation mask, and computing the histogram of its values."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sanitizer.decode import reference_decoders
from sanitizer.decode.cpu import CpuDecoder
from sanitizer.decode.png import PALETTE
from sanitizer.model import COLOR_FLAG, MAX_MASK_VALUE_COUNT, DecodeOptions, ImageFacts

PNG_COLOR_TYPE_OFFSET = 25

Histogram = tuple[list[int], list[int]]
"""The values in ascending order, and the pixel count of each. The values of a palette mask are its indices."""

_get_decoder = cache(CpuDecoder)


def inspect_mask(data: memoryview, options: DecodeOptions) -> tuple[ImageFacts, Histogram | None]:
    """Return the facts of a mask, and its histogram unless it has a defect.

    The common PNG types are counted during validation. Any other mask is decoded a second time.
    """
    counts: dict[int, int] = {}
    facts = _get_decoder(options).inspect_image(data, counts)
    if facts.defect:
        return facts, None
    if facts.codec == "tiff" and facts.loader_refusal:
        if reference_decoders.find_failing_loaders(data, is_mask=True):
            from sanitizer.decode.tiff.validation import read_first_page

            return facts, _count_values(read_first_page(data))
        facts.loader_refusal = None  # masks are loaded with IMREAD_UNCHANGED, which takes int32 and float32
    if facts.channels == 3 and _has_palette(data, facts):
        facts.channels = 1  # a palette mask is loaded as its indices
        facts.stacked_channels = facts.stacked_channels and facts.stacked_channels // 3
    values = sorted(counts)
    return facts, (values, [counts[value] for value in values]) if values else compute_histogram(data)


def _has_palette(data: memoryview, facts: ImageFacts) -> bool:
    if facts.codec == "png":
        return data[PNG_COLOR_TYPE_OFFSET] == PALETTE
    return reference_decoders.open_with_pillow(data).mode == "P"


def compute_histogram(data: memoryview) -> Histogram:
    """Decode `data` with Pillow and count its values, of which at most MAX_MASK_VALUE_COUNT are returned."""
    image = reference_decoders.open_with_pillow(data)
    reference_decoders.reserve_load_memory(image)
    if image.mode in ("L", "P", "1"):
        counts = np.array(image.histogram())
        values = np.flatnonzero(counts)
        return (values.clip(max=1) if image.mode == "1" else values).tolist(), counts[values].tolist()
    if len(image.getbands()) == 1:
        return _count_values(np.asarray(image))
    rgb = image.convert("RGB")
    colors = rgb.getcolors(MAX_MASK_VALUE_COUNT) or rgb.getcolors(1 << 24) or []
    value_counts = sorted((_pack_color(*color), count) for count, color in colors)[-MAX_MASK_VALUE_COUNT:]  # type: ignore[misc]
    return [value for value, _ in value_counts], [count for _, count in value_counts]


def _count_values(samples: NDArray[Any]) -> Histogram:
    """Return the histogram of `samples`. NaN and non-integer values become -1, which is never a class id."""
    distinct_values, counts = np.unique(samples.real, return_counts=True)
    values = np.nan_to_num(distinct_values[:MAX_MASK_VALUE_COUNT].astype(np.float64), nan=-1).clip(
        -COLOR_FLAG, COLOR_FLAG - 1
    )
    return np.where(values % 1 == 0, values, -1).astype(int).tolist(), counts[:MAX_MASK_VALUE_COUNT].tolist()


def _pack_color(red: int, green: int, blue: int) -> int:
    """Return the level of a gray color, and for any other a value above all class ids that encodes 0xRRGGBB."""
    return red if red == green == blue else COLOR_FLAG + (red << 16 | green << 8 | blue)
