"""Decodes one Huffman symbol with the lookup pages and state transitions of `huffman`.

The CPU and the GPU compile these functions from this source, so they use only what `cupyx.jit` supports: no tuples,
chained assignments or array attributes. `bits` holds the next bits of the scan, most significant first.
"""

from sanitizer.decode.jit import i64, inlined, u8, u64
from sanitizer.decode.jpeg.huffman import (
    ADVANCE_SHIFT,
    LONG_CODES,
    MAX_CODE_LENGTH,
    PAGE_MASK,
    PEEK_BITS,
    POSITION_MASK,
    SIZE_SHIFT,
    SKIP_MASK,
    TAIL_BITS,
    Lookup,
    Transitions,
)


@inlined
def look_up_short_entry(lookup: Lookup, state: int, bits: int) -> int:
    """Return the entry for the top PEEK_BITS of `bits`. It skips no bits if the code is longer or invalid."""
    return u64(lookup[(state & u64(PAGE_MASK)) + (bits >> u64(64 - PEEK_BITS))])


@inlined
def look_up_entry(lookup: Lookup, state: int, bits: int) -> int:
    """Return the entry of the code at the top of `bits`, or 0 if the table has no such code."""
    entry = look_up_short_entry(lookup, state, bits)
    if entry & u64(SKIP_MASK):
        return entry
    group = entry >> u64(SIZE_SHIFT) << u64(TAIL_BITS)
    tail = bits >> u64(64 - MAX_CODE_LENGTH) & u64((1 << TAIL_BITS) - 1)
    return u64(lookup[u64(LONG_CODES) + (state & u64(PAGE_MASK)) + group + tail])


@inlined
def get_next_state(transitions: Transitions, state: int, entry: int) -> int:
    return u64(transitions[(state & u64(POSITION_MASK)) + (entry >> u64(ADVANCE_SHIFT))])


@inlined
def decode_dc_difference(entry: int, bits: int) -> int:
    """Return the signed value that follows the DC code of `entry` in `bits`."""
    size = entry >> u64(SIZE_SHIFT) & u64(15)
    max_value = (1 << i64(size)) - 1
    value = i64(bits >> (u64(64) - (entry & u64(SKIP_MASK)))) & max_value
    sign_mask = (value - (max_value >> 1) - 1) >> 63  # all ones if negative; a branch would be unpredictable
    return int(value - (max_value & sign_mask))


@inlined
def compute_gray_level(dc_value: int, quantizer: int) -> int:
    """Return a block's pixel in libjpeg's 1/8-scale image. Only the low 13 bits of `dc_value` affect it."""
    wrapped = (((dc_value * quantizer + 4) >> 3) + 512 & 1023) - 512  # as libjpeg's range-limit table does
    return u8(min(max(wrapped + 128, 0), 255))
