"""Validates scans with one thread for each segment of SEGMENT_BITS. No segment crosses a restart marker.

A thread first decodes its segment from a guessed state. Huffman codes resynchronize, so after a few rounds of
`synchronize_segments` every segment starts from the true exit of its predecessor. `verify_segments` checks that chain
from the start of each interval, so an image whose segments have not converged is rejected, never accepted.

A checkpoint packs a bit position in the image's stream, the number of MCUs that started in the segment before it,
and a decoder state. The exit checkpoint of a segment is stored at its index + 1; zero means that there is none.
"""

from sanitizer.decode.gpu.kernels.common import (
    FIRST_BLOCK,
    FIRST_BOUND,
    FIRST_CHUNK,
    FIRST_SEGMENT,
    IS_REJECTED,
    LOOKUP_OFFSET,
    TRANSITIONS_OFFSET,
    Int64Pointer,
    UInt16Pointer,
    UInt32Pointer,
    UInt64Pointer,
    find_image,
    get_thread_index,
)
from sanitizer.decode.gpu.kernels.unstuff import CHUNK_BYTES
from sanitizer.decode.jit import i64, u32, u64
from sanitizer.decode.jpeg.descriptors import (
    INTERVAL_COUNT,
    LUMA_COLUMNS,
    LUMA_ROWS,
    MCU_COLUMNS,
    MCU_ROWS,
    MCUS_PER_INTERVAL,
)
from sanitizer.decode.jpeg.huffman import BLOCK_START_SHIFT, POSITION_MASK, SKIP_MASK, STATES_PER_BLOCK
from sanitizer.decode.jpeg.symbols import decode_dc_difference, get_next_state, look_up_entry

SEGMENT_SHIFT = 12
SEGMENT_BITS = 1 << SEGMENT_SHIFT
MIN_LAST_SEGMENT_BITS = 64  # so that no other segment reaches the padding bits at the end of an interval
OVERREAD_BYTES = 16
WORD_BITS = 32
POSITION_SHIFT = 32
MCU_COUNT_SHIFT = BLOCK_START_SHIFT + 1
STATE_MASK = (1 << MCU_COUNT_SHIFT) - 1
MCU_COUNT_MASK = (1 << POSITION_SHIFT) - 1 - STATE_MASK
UNLIMITED = 1 << 30


def synchronize_segments(
    thread_count: int,
    image_count: int,
    images: Int64Pointer,
    bounds: Int64Pointer,
    streams: UInt32Pointer,
    lookups: UInt16Pointer,
    transitions: UInt32Pointer,
    entries: UInt64Pointer,
    exits: UInt64Pointer,
    mcu_counts: UInt32Pointer,
) -> None:
    """Run one round. `entries` and `exits` start as zeros; a segment is decoded again only if its entry changed."""
    segment = get_thread_index()
    if segment >= thread_count:
        return
    entry = exits[segment] & ~u64(MCU_COUNT_MASK)
    if exits[segment + 1] != u64(0) and entry == entries[segment]:
        return
    entries[segment] = entry
    image = find_image(images, image_count, FIRST_SEGMENT, segment)
    if image[IS_REJECTED]:
        return
    interval = _find_interval(image, bounds, segment)
    interval_bounds = bounds + image[FIRST_BOUND] + interval
    rank = segment - _get_first_segment(image, bounds, interval)
    if rank >= _get_last_rank(interval_bounds):
        return
    start = interval_bounds[0] + rank * SEGMENT_BITS
    if rank == 0 or entry == u64(0):
        entry = u64(start) << u64(POSITION_SHIFT) | u64(transitions[image[TRANSITIONS_OFFSET]])
    end = start + SEGMENT_BITS
    checkpoint = _decode_segment(image, streams, lookups, transitions, entry, end, UNLIMITED, False, mcu_counts)
    exits[segment + 1] = checkpoint
    mcu_counts[segment + 1] = u32(_get_mcu_count(checkpoint))


def verify_segments(
    thread_count: int,
    image_count: int,
    images: Int64Pointer,
    bounds: Int64Pointer,
    streams: UInt32Pointer,
    lookups: UInt16Pointer,
    transitions: UInt32Pointer,
    exits: UInt64Pointer,
    mcu_totals: UInt32Pointer,
    dc_differences: UInt32Pointer,
) -> None:
    """Decode each segment from its predecessor's exit, and reject the image unless it reaches its own.

    `mcu_totals` is the prefix sum of `mcu_counts`. Each luma block's DC difference is written at its index + 1.
    """
    segment = get_thread_index()
    if segment >= thread_count:
        return
    image = find_image(images, image_count, FIRST_SEGMENT, segment)
    if image[IS_REJECTED]:
        return
    interval = _find_interval(image, bounds, segment)
    interval_bounds = bounds + image[FIRST_BOUND] + interval
    first_segment = _get_first_segment(image, bounds, interval)
    rank = segment - first_segment
    last_rank = _get_last_rank(interval_bounds)
    if rank > last_rank:
        return
    first_mcu = interval * image[MCUS_PER_INTERVAL]
    interval_mcu_count = min(image[MCUS_PER_INTERVAL], image[MCU_COLUMNS] * image[MCU_ROWS] - first_mcu)
    started_count = i64(mcu_totals[segment] - mcu_totals[first_segment])
    remaining_count = interval_mcu_count - started_count
    if remaining_count < 0:
        image[IS_REJECTED] = 1
        return
    initial_state = u64(transitions[image[TRANSITIONS_OFFSET]])
    entry = u64(interval_bounds[0]) << u64(POSITION_SHIFT) | initial_state if rank == 0 else exits[segment]
    end = interval_bounds[1] if rank == last_rank else interval_bounds[0] + (rank + 1) * SEGMENT_BITS
    next_block = image[FIRST_BLOCK] + (first_mcu + started_count) * image[LUMA_COLUMNS] * image[LUMA_ROWS]
    output = dc_differences + (next_block + 1)
    checkpoint = _decode_segment(image, streams, lookups, transitions, entry, end, remaining_count, True, output)
    is_valid = checkpoint == exits[segment + 1]
    if rank == last_rank:
        unused_bits = end - i64(checkpoint >> u64(POSITION_SHIFT))
        is_complete = checkpoint & u64(STATE_MASK) == initial_state and _get_mcu_count(checkpoint) == remaining_count
        is_valid = is_complete and unused_bits >= 0 and unused_bits < 8
    if not is_valid:
        image[IS_REJECTED] = 1


def _decode_segment(
    image: Int64Pointer,
    streams: UInt32Pointer,
    lookups: UInt16Pointer,
    all_transitions: UInt32Pointer,
    checkpoint: int,
    end: int,
    max_mcu_count: int,
    is_verifying: bool,
    dc_differences: UInt32Pointer,
) -> int:
    """Decode from `checkpoint` to bit `end` or beyond, and return the exit checkpoint.

    When verifying, stop before starting more than `max_mcu_count` MCUs, return 0 on an invalid code, and write the
    luma DC differences; `dc_differences` points at the first MCU that starts in this segment.
    """
    stream = streams + image[FIRST_CHUNK] * (CHUNK_BYTES * 8 // WORD_BITS)
    lookup = lookups + image[LOOKUP_OFFSET]
    transitions = all_transitions + image[TRANSITIONS_OFFSET]
    luma_block_count = image[LUMA_COLUMNS] * image[LUMA_ROWS]
    initial_state = u32(transitions[0])
    state = u32(checkpoint & u64(STATE_MASK))
    position = u32(checkpoint >> u64(POSITION_SHIFT))
    bit_offset = position & u32(WORD_BITS - 1)
    loaded_end = position - bit_offset + u32(WORD_BITS)
    bits = u64(stream[position // u32(WORD_BITS)]) << u64(u32(WORD_BITS) + bit_offset)
    mcu_count = u32(0)
    while position < u32(end):
        if loaded_end - position < u32(WORD_BITS):  # one step takes at most 31 bits
            bits |= u64(stream[loaded_end // u32(WORD_BITS)]) << u64(u32(WORD_BITS) - (loaded_end - position))
            loaded_end += u32(WORD_BITS)
        if state == initial_state:
            if is_verifying and mcu_count == u32(max_mcu_count):
                break
            mcu_count += u32(1)
        entry = look_up_entry(lookup, u64(state), bits)
        if is_verifying and state >> u32(BLOCK_START_SHIFT):
            block = i64((state & u32(POSITION_MASK)) // u32(STATES_PER_BLOCK))
            if block < luma_block_count:
                dc_differences[(i64(mcu_count) - 1) * luma_block_count + block] = u32(decode_dc_difference(entry, bits))
        skip = u32(entry) & u32(SKIP_MASK)
        state = u32(get_next_state(transitions, u64(state), entry))
        if not entry:
            if is_verifying:
                return u64(0)
            skip = u32(1)  # a wrong guess, or damage: guess again one bit later
            state = initial_state
        position += skip
        bits <<= u64(skip)
    return u64(position) << u64(POSITION_SHIFT) | u64(mcu_count) << u64(MCU_COUNT_SHIFT) | u64(state)


def _get_mcu_count(checkpoint: int) -> int:
    return i64((checkpoint & u64(MCU_COUNT_MASK)) >> u64(MCU_COUNT_SHIFT))


def _get_first_segment(image: Int64Pointer, bounds: Int64Pointer, interval: int) -> int:
    """Return the index of the first segment of `interval`. Some indices are unused, which avoids a prefix sum."""
    return image[FIRST_SEGMENT] + (bounds[image[FIRST_BOUND] + interval] >> SEGMENT_SHIFT) + interval


def _get_last_rank(interval_bounds: Int64Pointer) -> int:
    """Return the rank, which is the index within its interval, of the interval's last segment."""
    return max(interval_bounds[1] - interval_bounds[0] - MIN_LAST_SEGMENT_BITS, 0) >> SEGMENT_SHIFT


def _find_interval(image: Int64Pointer, bounds: Int64Pointer, segment: int) -> int:
    low = 0
    high = image[INTERVAL_COUNT]
    while high - low > 1:
        middle = (low + high) >> 1
        if _get_first_segment(image, bounds, middle) <= segment:
            low = middle
        else:
            high = middle
    return low
