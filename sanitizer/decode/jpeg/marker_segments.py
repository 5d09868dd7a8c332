"""Parsers for the bodies of JPEG marker segments. They are cached, since most files of a dataset repeat them."""

import struct
from functools import lru_cache
from typing import NamedTuple

from sanitizer.decode.defects import CorruptError, UnsupportedError

AC_TABLE = 0x10  # the bit of a table selector that distinguishes AC tables from DC tables


class Component(NamedTuple):
    """A color component of a frame header, with its sampling factors."""

    component_id: int
    horizontal_factor: int
    vertical_factor: int
    quantization_selector: int


class Scan(NamedTuple):
    """A scan header."""

    components: tuple[tuple[int, int, int], ...]
    """The ID, DC table selector and AC table selector of each component."""
    parameters: bytes
    """The first coefficient, the last coefficient, and the two successive approximation bit positions."""


@lru_cache(maxsize=32)
def parse_huffman_tables(body: bytes) -> dict[int, bytes]:
    """Return the definition (16 code counts, then the symbols) for each table selector."""
    definitions = {}
    offset = 0
    while offset < len(body):
        selector = body[offset]
        symbol_count = sum(body[offset + 1 : offset + 17])
        end = offset + 17 + symbol_count
        if end > len(body) or symbol_count > 256 or selector & ~AC_TABLE > 3:
            raise CorruptError("a Huffman table is invalid")
        definitions[selector] = body[offset + 1 : end]
        offset = end
    return definitions


@lru_cache(maxsize=32)
def parse_dc_quantizers(body: bytes) -> dict[int, int]:
    """Return the first value of each quantization table, by table selector."""
    quantizers = {}
    offset = 0
    while offset < len(body):
        selector = body[offset] & 15
        value_size = 2 if body[offset] >> 4 else 1
        end = offset + 1 + 64 * value_size
        if end > len(body) or selector > 3:
            raise CorruptError("a quantisation table is invalid")
        quantizers[selector] = int.from_bytes(body[offset + 1 : offset + 1 + value_size])
        offset = end
    return quantizers


@lru_cache(maxsize=32)
def parse_components(body: bytes) -> tuple[Component, ...]:
    """Parse a frame header from its component count on."""
    if not body[0] or len(body) != 1 + 3 * body[0]:
        raise CorruptError("the frame header has the wrong length")
    components = tuple(
        Component(component_id, sampling >> 4, sampling & 15, selector)
        for component_id, sampling, selector in struct.iter_unpack("BBB", body[1:])
    )
    horizontal_factors = [component.horizontal_factor for component in components]
    vertical_factors = [component.vertical_factor for component in components]
    if not all(1 <= factor <= 4 for factor in horizontal_factors + vertical_factors):
        raise CorruptError("the frame header has invalid sampling factors")
    if any(max(factors) % factor for factors in (horizontal_factors, vertical_factors) for factor in factors):
        raise UnsupportedError("its sampling factors do not divide each other, which libjpeg cannot decode")
    return components


@lru_cache(maxsize=32)
def parse_scan_header(body: bytes) -> Scan:
    if not body or not 1 <= body[0] <= 4 or len(body) != 4 + 2 * body[0]:
        raise CorruptError("a scan header has the wrong length")
    components = tuple(
        (component_id, selectors >> 4, AC_TABLE | selectors & 15)
        for component_id, selectors in struct.iter_unpack("BB", body[1:-3])
    )
    return Scan(components, body[-3:])


def is_valid_conditioning(body: bytes) -> bool:
    """Return whether libjpeg accepts this arithmetic conditioning segment."""
    return len(body) % 2 == 0 and all(
        selector < 2 * AC_TABLE and (selector >= AC_TABLE or value & 15 <= value >> 4)
        for selector, value in struct.iter_unpack("BB", body)
    )
