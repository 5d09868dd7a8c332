"""Removes the stuffed zero bytes and the markers from scans, with one thread for each chunk of CHUNK_BYTES.

A count holds the bytes that a chunk yields in its low 32 bits and its markers above them, so one prefix sum gives
each chunk its position in the unstuffed stream and the index of its first restart interval.
"""

from sanitizer.decode.gpu.kernels.common import (
    FIRST_BOUND,
    FIRST_CHUNK,
    IS_REJECTED,
    BytePointer,
    Int64Pointer,
    find_image,
    get_thread_index,
)
from sanitizer.decode.jit import i64, u8
from sanitizer.decode.jpeg.descriptors import FILE_END, INTERVAL_COUNT, SCAN_OFFSET
from sanitizer.decode.jpeg.markers import END_OF_IMAGE, FIRST_RESTART

CHUNK_BYTES = 32
MARKER_SHIFT = 32
BYTE_COUNT_MASK = (1 << MARKER_SHIFT) - 1
BYTE_SWAP = 3  # XOR with a byte's index: a little-endian 32-bit load then gives the big-endian word


def count_chunks(
    thread_count: int, image_count: int, images: Int64Pointer, files: BytePointer, counts: Int64Pointer
) -> None:
    """Write each chunk's count at its index + 1. The byte after 0xFF determines what the pair yields."""
    chunk = get_thread_index()
    if chunk >= thread_count:
        return
    image = find_image(images, image_count, FIRST_CHUNK, chunk)
    start = image[SCAN_OFFSET] + (chunk - image[FIRST_CHUNK]) * CHUNK_BYTES
    count = 0
    previous = files[start - 1]
    for offset in range(start, min(start + CHUNK_BYTES, image[FILE_END])):
        byte = files[offset]
        if _is_marker(previous, byte):
            count += 1 << MARKER_SHIFT
        elif byte != u8(0xFF):
            count += 1
        previous = byte
    counts[chunk + 1] = count


def write_streams(
    thread_count: int,
    image_count: int,
    images: Int64Pointer,
    files: BytePointer,
    totals: Int64Pointer,
    streams: BytePointer,
    bounds: Int64Pointer,
) -> None:
    """Write the unstuffed bytes, and the bit position at which each restart interval starts or ends.

    `totals` is the prefix sum of the counts. An image is rejected unless its markers are the restart markers in
    sequence and then the end marker. Bytes after that are ignored.
    """
    chunk = get_thread_index()
    if chunk >= thread_count:
        return
    image = find_image(images, image_count, FIRST_CHUNK, chunk)
    start = image[SCAN_OFFSET] + (chunk - image[FIRST_CHUNK]) * CHUNK_BYTES
    end = min(start + CHUNK_BYTES, image[FILE_END])
    stream = streams + image[FIRST_CHUNK] * CHUNK_BYTES
    image_bounds = bounds + image[FIRST_BOUND]
    interval_count = image[INTERVAL_COUNT]
    preceding = totals[chunk] - totals[image[FIRST_CHUNK]]
    byte_count = preceding & BYTE_COUNT_MASK
    interval = preceding >> MARKER_SHIFT
    if chunk == image[FIRST_CHUNK]:
        image_bounds[0] = 0
    previous = files[start - 1]
    for offset in range(start, end):
        if interval >= interval_count:
            return
        byte = files[offset]
        if _is_marker(previous, byte):
            if i64(byte) != (END_OF_IMAGE if interval == interval_count - 1 else FIRST_RESTART + (interval & 7)):
                image[IS_REJECTED] = 1
            interval += 1
            image_bounds[interval] = byte_count * 8
        elif byte != u8(0xFF):
            stream[byte_count ^ BYTE_SWAP] = previous if previous == u8(0xFF) else byte
            byte_count += 1
        previous = byte
    if end == image[FILE_END] and interval < interval_count:
        image[IS_REJECTED] = 1


def _is_marker(previous: int, byte: int) -> bool:
    return previous == u8(0xFF) and byte != u8(0)
