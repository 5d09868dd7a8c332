"""Builds the lookup pages of `jpeg.huffman` on the device, with one thread for each index of each table pair.

A row of `pairs` has the offsets of a DC and an AC definition in `files`, the offset of the lookup that the pair
belongs to, and its index in that lookup.
"""

from sanitizer.decode.gpu.kernels.common import BytePointer, Int64Pointer, UInt16Pointer, get_thread_index
from sanitizer.decode.jit import i64, u16
from sanitizer.decode.jpeg.huffman import (
    ADVANCE_SHIFT,
    DC_PAGE,
    END_OF_BLOCK,
    LONG_CODES,
    MAX_CODE_LENGTH,
    MERGED_PAGE,
    PAGE_SIZE,
    PAGES_PER_PAIR,
    PEEK_BITS,
    SINGLE_PAGE,
    SIZE_SHIFT,
    SKIP_MASK,
    TAIL_BITS,
    count_code_space,
    create_entry,
    get_code_length,
    merge_entries,
)

DC_DEFINITION, AC_DEFINITION, PAIR_LOOKUP, PAIR_INDEX, PAIR_SIZE = range(5)
MAX_DEFINITION_BYTES = MAX_CODE_LENGTH * 256  # of a definition whose counts changed after they were validated
GROUP_SIZE = 1 << TAIL_BITS


def build_lookups(thread_count: int, pairs: Int64Pointer, files: BytePointer, lookups: UInt16Pointer) -> None:
    """Fill the DC page and the single-symbol AC page of each pair, their long codes, and the zero page."""
    thread = get_thread_index()
    if thread >= thread_count:
        return
    pair = pairs + thread // PAGE_SIZE * PAIR_SIZE
    index = thread & PAGE_SIZE - 1
    lookup = lookups + pair[PAIR_LOOKUP]
    pages = lookup + pair[PAIR_INDEX] * PAGES_PER_PAIR * PAGE_SIZE
    _write_entries(files + pair[DC_DEFINITION], True, pages + DC_PAGE * PAGE_SIZE, index)
    _write_entries(files + pair[AC_DEFINITION], False, pages + SINGLE_PAGE * PAGE_SIZE, index)
    pages[LONG_CODES + MERGED_PAGE * PAGE_SIZE + index] = pages[LONG_CODES + SINGLE_PAGE * PAGE_SIZE + index]
    if pair[PAIR_INDEX] == 0:
        lookup[index] = u16(0)
        lookup[LONG_CODES + index] = u16(0)


def merge_lookups(thread_count: int, pairs: Int64Pointer, lookups: UInt16Pointer) -> None:
    """Fill each merged page with entries that consume as many symbols as their index holds."""
    thread = get_thread_index()
    if thread >= thread_count:
        return
    pair = pairs + thread // PAGE_SIZE * PAIR_SIZE
    index = thread & PAGE_SIZE - 1
    pages = lookups + pair[PAIR_LOOKUP] + pair[PAIR_INDEX] * PAGES_PER_PAIR * PAGE_SIZE
    single_page = pages + SINGLE_PAGE * PAGE_SIZE
    entry = i64(single_page[index])
    while entry & SKIP_MASK != 0 and entry & SKIP_MASK < PEEK_BITS and entry >> ADVANCE_SHIFT < END_OF_BLOCK:
        following = i64(single_page[index << (entry & SKIP_MASK) & PAGE_SIZE - 1])
        if following & SKIP_MASK == 0 or (entry & SKIP_MASK) + get_code_length(following) > PEEK_BITS:
            break
        merged = merge_entries(entry, following)
        if merged == entry:
            break
        entry = merged
    pages[MERGED_PAGE * PAGE_SIZE + index] = u16(entry)


def _write_entries(definition: BytePointer, is_dc: bool, page: UInt16Pointer, index: int) -> None:
    """Write one entry of a page, and the entry at the same index among its long codes."""
    first_long_code = count_code_space(definition, PEEK_BITS)
    end_code = count_code_space(definition, MAX_CODE_LENGTH)
    code = index << TAIL_BITS
    short_entry = 0
    if code < first_long_code:
        short_entry = _find_entry(definition, code, is_dc)
    elif code < end_code:
        short_entry = (index - (first_long_code >> TAIL_BITS) + 1) << SIZE_SHIFT
    long_code = first_long_code + index - GROUP_SIZE
    long_entry = 0
    if index >= GROUP_SIZE and long_code < end_code:
        long_entry = _find_entry(definition, long_code, is_dc)
    page[index] = u16(short_entry)
    page[LONG_CODES + index] = u16(long_entry)


def _find_entry(definition: BytePointer, code: int, is_dc: bool) -> int:
    """Return the entry of the symbol whose code is a prefix of the 16-bit `code`, or 0."""
    first_code = 0
    symbol_offset = MAX_CODE_LENGTH
    for length in range(1, MAX_CODE_LENGTH + 1):
        code_count = i64(definition[length - 1])
        rank = (code - first_code) >> (MAX_CODE_LENGTH - length)
        if rank < code_count:
            return create_entry(i64(definition[symbol_offset + rank]), length, is_dc)
        first_code += code_count << (MAX_CODE_LENGTH - length)
        symbol_offset += code_count
    return 0
