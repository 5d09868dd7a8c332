"""Computes how a JPEG with a single sequential scan arranges its blocks."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sanitizer.decode.defects import CorruptError
from sanitizer.decode.fingerprint import GrayImage
from sanitizer.decode.jpeg.header import MAX_BLOCKS_PER_MCU, Header, get_standard_tables
from sanitizer.decode.jpeg.huffman import Bytes, Transitions, build_transitions
from sanitizer.decode.jpeg.marker_segments import Component, Scan
from sanitizer.decode.jpeg.markers import BASELINE, EXTENDED


class Mcu(NamedTuple):
    """The minimum coded unit: the group of blocks that repeats through a scan."""

    selector_pairs: list[tuple[int, int]]
    """The distinct pairs of a DC and an AC table selector."""
    transitions: Transitions
    block_count: int
    width: int
    height: int
    luma_columns: int
    luma_rows: int


@dataclass(slots=True)
class Layout:
    """The Huffman tables and the dimensions of a scan."""

    mcu: Mcu
    table_pairs: list[tuple[bytes, bytes]]
    block_count: int
    interval_count: int
    mcus_per_interval: int
    gray_shape: tuple[int, int]
    """The shape of the 1/8-scale image, padded to complete MCUs."""

    def crop_gray_image(self, gray: Bytes, header: Header) -> GrayImage:
        """Return `gray`, which has `gray_shape`, without the blocks that lie outside the image."""
        cell_width = self.mcu.width // self.mcu.luma_columns
        cell_height = self.mcu.height // self.mcu.luma_rows
        cropped = gray[: -(-header.height // cell_height), : -(-header.width // cell_width)]
        return GrayImage(np.ascontiguousarray(cropped), cell_width, cell_height)


def compute_layout(header: Header) -> Layout | None:
    """Return None unless one sequential Huffman scan holds every component, in frame order."""
    mcu = _compute_mcu(header.components, header.scan) if header.frame_marker in (BASELINE, EXTENDED) else None
    if mcu is None:
        return None
    for component in header.components:
        if not header.dc_quantizers.get(component.quantization_selector):
            raise CorruptError("a quantisation table is missing or zeroed")
    definitions = get_standard_tables() | header.huffman_tables
    try:
        table_pairs = [(definitions[dc], definitions[ac]) for dc, ac in mcu.selector_pairs]
    except KeyError:
        raise CorruptError("the scan uses a Huffman table that the header lacks") from None
    if mcu.block_count > MAX_BLOCKS_PER_MCU:
        raise CorruptError("the frame header has invalid sampling factors")
    mcu_columns = -(-header.width // mcu.width)
    mcu_rows = -(-header.height // mcu.height)
    mcu_count = mcu_columns * mcu_rows
    mcus_per_interval = header.restart_interval or mcu_count
    interval_count = -(-mcu_count // mcus_per_interval)
    gray_shape = mcu_rows * mcu.luma_rows, mcu_columns * mcu.luma_columns
    return Layout(mcu, table_pairs, mcu_count * mcu.block_count, interval_count, mcus_per_interval, gray_shape)


@lru_cache(maxsize=32)
def _compute_mcu(components: tuple[Component, ...], scan: Scan) -> Mcu | None:
    frame_ids = [component.component_id for component in components]
    if frame_ids != [component_id for component_id, _, _ in scan.components]:
        return None
    pairs = [(dc, ac) for _, dc, ac in scan.components]
    unique_pairs = list(dict.fromkeys(pairs))
    sampling = [(component.horizontal_factor, component.vertical_factor) for component in components]
    if len(components) == 1:
        sampling = [(1, 1)]
    pair_indices: tuple[int, ...] = ()
    for pair, (columns, rows) in zip(pairs, sampling, strict=True):
        pair_indices += (unique_pairs.index(pair),) * (columns * rows)
    width, height = (8 * max(factors) for factors in zip(*sampling, strict=True))
    return Mcu(unique_pairs, build_transitions(pair_indices), len(pair_indices), width, height, *sampling[0])
