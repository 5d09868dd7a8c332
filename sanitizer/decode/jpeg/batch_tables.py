"""Collects the state transitions and cosine bases that the images of a batch need, each stored once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sanitizer.decode.fingerprint import compute_basis
from sanitizer.decode.jpeg import descriptors as column
from sanitizer.decode.jpeg.descriptors import BLOCK_SIDE, PATTERN_BITS, Descriptors
from sanitizer.decode.jpeg.huffman import Transitions, build_transitions


class BatchTables(NamedTuple):
    """Two flat arrays, and each image's offsets into them."""

    transitions: Transitions
    transition_offsets: NDArray[np.int64]
    bases: NDArray[np.int16]
    column_basis_offsets: NDArray[np.int64]
    row_basis_offsets: NDArray[np.int64]


def build_batch_tables(descriptors: Descriptors) -> BatchTables:
    transitions, transition_offsets = _concatenate_unique(descriptors[:, column.BLOCK_PATTERN], _get_transitions)
    sides = descriptors[:, [column.WIDTH, column.HEIGHT]] << 1 | descriptors[:, [column.IS_MIRRORED, column.IS_FLIPPED]]
    bases, basis_offsets = _concatenate_unique(sides.T.ravel(), _get_basis)
    image_count = len(descriptors)
    return BatchTables(transitions, transition_offsets, bases, basis_offsets[:image_count], basis_offsets[image_count:])


def _concatenate_unique(
    keys: NDArray[np.int64], get_array: Callable[[int], NDArray[Any]]
) -> tuple[NDArray[Any], NDArray[np.int64]]:
    """Return the concatenated arrays of the distinct keys, and the offset of each key's array."""
    unique_keys = np.unique(keys)
    arrays = list(map(get_array, unique_keys.tolist()))
    offsets = np.cumsum([0, *map(len, arrays)])
    return np.concatenate(arrays), offsets[unique_keys.searchsorted(keys)]


def _get_transitions(block_pattern: int) -> Transitions:
    shifts = range(0, block_pattern.bit_length(), PATTERN_BITS)
    return build_transitions(tuple((block_pattern >> shift & (1 << PATTERN_BITS) - 1) - 1 for shift in shifts))


def _get_basis(key: int) -> NDArray[np.int16]:
    """Return the flat basis for `key`: a side in pixels, above a bit that is set if the axis is reversed."""
    return compute_basis(key >> 1, BLOCK_SIDE, bool(key & 1)).ravel()
