"""Parses the headers of a batch in compiled code.

The parser reports no errors, and accepts only conforming single-scan JPEGs with full-resolution luma. Every other
file gets a row of zeros and goes to `header.read_header`, which names the error.
"""

import numpy as np

from sanitizer.decode.fingerprint import select_cell_size
from sanitizer.decode.jit import divide_up, i64, inlined, kernel, subroutine
from sanitizer.decode.jpeg import descriptors as column
from sanitizer.decode.jpeg import header, markers
from sanitizer.decode.jpeg.descriptors import BLOCK_SIDE, COLUMN_COUNT, MAX_PAIRS, PATTERN_BITS, Descriptors
from sanitizer.decode.jpeg.huffman import MAX_CODE_LENGTH, Bytes, count_symbols, is_valid_table_pair
from sanitizer.decode.jpeg.marker_segments import AC_TABLE
from sanitizer.decode.jpeg.scan import MAX_SCAN_BYTES
from sanitizer.decode.jpeg.unstuff import Integers

JFIF_VERSION_1 = tuple(b"JFIF\0\1")
RED_COMPONENT = ord("R")  # libjpeg may take components named R, G and B as RGB
MIN_BITS_PER_BLOCK = 2
SELECTOR_COUNT = 256

_get_cell_side = inlined(select_cell_size)


@kernel
def parse_headers(memory: Bytes, spans: Integers, max_pixels: int) -> Descriptors:
    """Return a descriptor for each (offset, size) row of `spans`.

    Files with equal Huffman tables get the TABLE_OFFSETS of the first of them, so that lookups are built once.
    """
    descriptors = np.zeros((len(spans), COLUMN_COUNT), np.int64)
    for index in range(len(spans)):
        descriptor = descriptors[index]
        descriptor[column.FILE_OFFSET] = spans[index, 0]
        descriptor[column.FILE_END] = spans[index, 0] + spans[index, 1]
        if spans[index, 1] > MAX_SCAN_BYTES or not _parse_header(memory, descriptor, max_pixels):
            descriptor[:] = 0
            continue
        for earlier_index in range(index):
            earlier = descriptors[earlier_index]
            if _has_equal_tables(memory, earlier, descriptor):
                for table in range(column.TABLE_OFFSETS, COLUMN_COUNT):
                    descriptor[table] = earlier[table]
                break
    return descriptors


@inlined
def _read_uint16(memory: Bytes, offset: int) -> int:
    return i64(memory[offset]) << 8 | i64(memory[offset + 1])


@subroutine
def _parse_header(memory: Bytes, descriptor: Integers, max_pixels: int) -> bool:
    """Fill `descriptor` from its file. Like the parsers below, return False if the file is not accepted."""
    offset = descriptor[column.FILE_OFFSET]
    file_end = descriptor[column.FILE_END]
    if file_end - offset < 2 or _read_uint16(memory, offset) != 0xFF00 | markers.START_OF_IMAGE:
        return False
    offset += 2
    table_offsets = np.zeros(2 * AC_TABLE, np.int64)
    dc_quantizers = np.zeros(SELECTOR_COUNT, np.int64)
    frame = memory[:0]
    for _ in range(header.MAX_MARKERS):
        if offset + 4 > file_end or memory[offset] != 0xFF:
            return False
        marker = memory[offset + 1]
        start = offset + 4
        offset += 2 + _read_uint16(memory, offset + 2)
        if not start <= offset <= file_end:
            return False
        body = memory[start:offset]
        if marker == markers.START_OF_SCAN:
            descriptor[column.SCAN_OFFSET] = offset
            return (
                _parse_frame(frame, dc_quantizers, descriptor, max_pixels)
                and _parse_scan_header(memory, frame, body, table_offsets, descriptor)
                and _compute_geometry(descriptor)
            )
        if marker == markers.HUFFMAN_TABLES:
            is_accepted = _parse_huffman_tables(memory, start, offset, table_offsets)
        elif marker == markers.QUANTIZATION_TABLES:
            is_accepted = _parse_quantizers(body, dc_quantizers)
        elif marker in (markers.BASELINE, markers.EXTENDED):
            is_accepted = frame.size == 0 and body.size > 6
            frame = body
        elif marker == markers.RESTART_INTERVAL and body.size == 2:
            is_accepted = True
            descriptor[column.MCUS_PER_INTERVAL] = _read_uint16(memory, start)
        elif markers.JFIF <= marker <= markers.LAST_APPLICATION:
            is_accepted = True
            if marker != markers.JFIF or not _is_jfif_version_1(body):
                descriptor[column.HAS_METADATA] = 1
        else:
            is_accepted = marker == markers.COMMENT
        if not is_accepted:
            return False
    return False


@inlined
def _is_jfif_version_1(body: Bytes) -> bool:
    return body.size >= 14 and (body[0], body[1], body[2], body[3], body[4], body[5]) == JFIF_VERSION_1


@inlined
def _parse_huffman_tables(memory: Bytes, offset: int, end: int, table_offsets: Integers) -> bool:
    while offset + 1 + MAX_CODE_LENGTH <= end:
        selector = i64(memory[offset])
        symbol_count = count_symbols(memory[offset + 1 :])
        if symbol_count > 256 or selector & ~AC_TABLE > 3:
            return False
        table_offsets[selector] = offset + 1
        offset += 1 + MAX_CODE_LENGTH + symbol_count
    return offset == end


@inlined
def _parse_quantizers(body: Bytes, dc_quantizers: Integers) -> bool:
    offset = 0
    while offset + 1 + 64 <= body.size:
        selector = body[offset] & 15
        is_16_bit = body[offset] >> 4 != 0
        if selector > 3:
            return False
        dc_quantizers[selector] = _read_uint16(body, offset + 1) if is_16_bit else i64(body[offset + 1])
        offset += 1 + (128 if is_16_bit else 64)
    return offset == body.size


@inlined
def _parse_frame(frame: Bytes, dc_quantizers: Integers, descriptor: Integers, max_pixels: int) -> bool:
    if frame.size == 0:
        return False
    component_count = i64(frame[5])
    if frame[0] != 8 or component_count not in (1, 3) or frame.size != 6 + 3 * component_count:
        return False
    height = _read_uint16(frame, i64(1))
    width = _read_uint16(frame, i64(3))
    if not 0 < width * height <= max_pixels or max(width, height) > header.MAX_SIDE:
        return False
    luma_columns = i64(frame[7]) >> 4
    luma_rows = i64(frame[7]) & 15
    for offset in range(6, frame.size, 3):
        columns = i64(frame[offset + 1]) >> 4
        rows = i64(frame[offset + 1]) & 15
        if not (1 <= columns <= 4 and 1 <= rows <= 4) or luma_columns % columns or luma_rows % rows:
            return False
        if not dc_quantizers[frame[offset + 2]]:
            return False
    descriptor[column.WIDTH] = width
    descriptor[column.HEIGHT] = height
    descriptor[column.COMPONENT_COUNT] = component_count
    descriptor[column.LUMA_COLUMNS] = luma_columns if component_count > 1 else 1
    descriptor[column.LUMA_ROWS] = luma_rows if component_count > 1 else 1
    descriptor[column.DC_QUANTIZER] = dc_quantizers[frame[8]]
    if frame[6] == RED_COMPONENT:
        descriptor[column.HAS_METADATA] = 1
    return _get_cell_side(width, height) == BLOCK_SIDE


@subroutine
def _parse_scan_header(memory: Bytes, frame: Bytes, scan: Bytes, table_offsets: Integers, descriptor: Integers) -> bool:
    component_count = descriptor[column.COMPONENT_COUNT]
    if scan.size != 4 + 2 * component_count or scan[0] != component_count:
        return False
    if scan[-3] != 0 or scan[-2] != 63 or scan[-1] != 0:
        return False
    pair_selectors = np.zeros(MAX_PAIRS, np.int64)
    for component in range(component_count):
        selector = i64(scan[2 + 2 * component])
        if scan[1 + 2 * component] != frame[6 + 3 * component]:
            return False
        pair = 0
        while pair < descriptor[column.PAIR_COUNT] and pair_selectors[pair] != selector:
            pair += 1
        pair_selectors[pair] = selector
        dc_offset = table_offsets[selector >> 4]
        ac_offset = table_offsets[AC_TABLE | selector & 15]
        if not (dc_offset and ac_offset):
            return False
        if not is_valid_table_pair(memory[dc_offset:], memory[ac_offset:]):
            return False
        descriptor[column.TABLE_OFFSETS + 2 * pair] = dc_offset
        descriptor[column.TABLE_OFFSETS + 2 * pair + 1] = ac_offset
        descriptor[column.PAIR_COUNT] = max(descriptor[column.PAIR_COUNT], pair + 1)
        sampling = i64(frame[7 + 3 * component])
        for _ in range((sampling >> 4) * (sampling & 15) if component_count > 1 else 1):
            if descriptor[column.BLOCKS_PER_MCU] == header.MAX_BLOCKS_PER_MCU:
                return False
            descriptor[column.BLOCK_PATTERN] |= (pair + 1) << PATTERN_BITS * descriptor[column.BLOCKS_PER_MCU]
            descriptor[column.BLOCKS_PER_MCU] += 1
    return True


@inlined
def _compute_geometry(descriptor: Integers) -> bool:
    """Return False if the file is too short for its blocks, so that buffer sizes are bounded by file sizes."""
    mcu_columns = divide_up(descriptor[column.WIDTH], BLOCK_SIDE * descriptor[column.LUMA_COLUMNS])
    mcu_rows = divide_up(descriptor[column.HEIGHT], BLOCK_SIDE * descriptor[column.LUMA_ROWS])
    mcu_count = mcu_columns * mcu_rows
    descriptor[column.MCU_COLUMNS] = mcu_columns
    descriptor[column.MCU_ROWS] = mcu_rows
    if not descriptor[column.MCUS_PER_INTERVAL]:
        descriptor[column.MCUS_PER_INTERVAL] = mcu_count
    descriptor[column.INTERVAL_COUNT] = divide_up(mcu_count, descriptor[column.MCUS_PER_INTERVAL])
    scan_size = descriptor[column.FILE_END] - descriptor[column.SCAN_OFFSET]
    return bool(
        mcu_count * descriptor[column.BLOCKS_PER_MCU] * MIN_BITS_PER_BLOCK <= 8 * scan_size
        and 2 * descriptor[column.INTERVAL_COUNT] <= scan_size
    )


@inlined
def _has_equal_tables(memory: Bytes, left: Integers, right: Integers) -> bool:
    if left[column.PAIR_COUNT] != right[column.PAIR_COUNT]:
        return False
    for table in range(column.TABLE_OFFSETS, column.TABLE_OFFSETS + 2 * left[column.PAIR_COUNT]):
        # The counts come first, so a shorter table differs before its end is reached.
        for index in range(MAX_CODE_LENGTH + count_symbols(memory[left[table] :])):
            if memory[left[table] + index] != memory[right[table] + index]:
                return False
    return True
