"""Copies a scan into a *stream* without its stuffed zero bytes and restart markers, and reads bits from a stream."""

import numpy as np
from numpy.typing import NDArray

from sanitizer.decode.jit import VECTOR_BYTES, copy_vector, count_trailing_zeros, i64, inlined, kernel, load_word, u64
from sanitizer.decode.jpeg.huffman import Bytes
from sanitizer.decode.jpeg.markers import FIRST_RESTART

Integers = NDArray[np.int64]

NO_MARKER = -1
OVERREAD_BYTES = 512  # the parsers check their position once per block, so a stream needs this much after its data


@inlined
def peek_bits(stream: Bytes, position: int) -> int:
    """Return at least 57 bits from bit `position` on, most significant first."""
    return load_word(stream, u64(position) >> u64(3)) << (u64(position) & u64(7))


@inlined
def _copy_vectors(data: Bytes, offset: int, stream: Bytes, stream_size: int) -> tuple[int, int]:
    """Copy up to the first 0xFF that needs the scalar loop, and return the new `offset` and `stream_size`.

    Few vectors hold more than one stuffed zero. Overwriting it with the bytes that follow needs no branch.
    """
    while offset + 2 * (VECTOR_BYTES + 1) < data.size:
        ff_mask = copy_vector(data, offset, stream, stream_size)
        first_ff = count_trailing_zeros(ff_mask)
        stuffed_count = i64(ff_mask != 0)
        is_marker = stuffed_count * data[u64(offset + first_ff + 1)] != 0
        if is_marker | (ff_mask & (ff_mask - u64(1)) != 0) | (first_ff == VECTOR_BYTES - 1):
            return offset + first_ff, stream_size + first_ff
        copy_vector(data, offset + first_ff + 2, stream, stream_size + first_ff + 1)
        offset += VECTOR_BYTES
        stream_size += VECTOR_BYTES - stuffed_count
    return offset, stream_size


@kernel
def unstuff_scan(data: Bytes, offset: int, stream: Bytes, bounds: Integers) -> tuple[int, int, int]:
    """Copy `data` from `offset` up to the first marker that is not the next restart marker in sequence.

    `bounds` receives the bit position at which each restart interval starts, and the end of the last one.
    Return the interval count, that marker or NO_MARKER, and the offset after it.
    """
    stream_size = 0
    restart_count = 0
    marker = NO_MARKER
    bounds[0] = 0
    while offset < data.size:
        offset, stream_size = _copy_vectors(data, offset, stream, stream_size)
        byte = stream[stream_size] = data[offset]
        offset += 1
        if byte != 0xFF:
            stream_size += 1
        elif offset < data.size and data[offset] == 0:
            stream_size += 1
            offset += 1
        else:
            while offset < data.size and data[offset] == 0xFF:  # fill bytes may precede any marker
                offset += 1
            if offset == data.size:
                break
            offset += 1
            if data[offset - 1] != FIRST_RESTART + restart_count % 8 or restart_count + 2 >= bounds.size:
                marker = int(data[offset - 1])
                break
            restart_count += 1
            bounds[restart_count] = stream_size * 8
    bounds[restart_count + 1] = stream_size * 8
    return restart_count + 1, marker, offset
