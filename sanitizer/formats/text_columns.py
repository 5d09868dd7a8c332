"""Transforming Arrow string columns, with Python functions only for the values that need them."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray, to_bool_array


def match_pattern(values: pa.Array, pattern: str) -> BoolArray:
    """Return where the RE2 `pattern` matches a part of the value's bytes. Null does not match."""
    return to_bool_array(pc.match_substring_regex(values.cast(pa.binary()), pattern))


def map_distinct(values: pa.Array, function: Callable[[str], Any], result_type: pa.DataType | None = None) -> pa.Array:
    """Call `function` once for each distinct value, and return the results as `result_type`, or as strings."""
    encoded = values.dictionary_encode()
    results = list(map(function, encoded.dictionary.to_pylist()))
    return pa.array(results, result_type or pa.string()).take(encoded.indices)


def map_matching(values: pa.Array, pattern: str, function: Callable[[str], str]) -> pa.Array:
    """Return `values`, with `function` applied to those that match `pattern`."""
    is_match = match_pattern(values, pattern)
    return replace_values(values, is_match, map_distinct(values.filter(is_match), function))


def replace_values(values: pa.Array, selected: BoolArray, replacements: Any) -> pa.Array:
    """Return `values` with the next of `replacements` at each `selected` index."""
    return pc.replace_with_mask(values, selected, pa.array(replacements, values.type)) if selected.any() else values


def concatenate_text(*parts: "pa.Array | str") -> pa.Array:
    """Return the concatenation of `parts` for each row. A `str` is the same in all rows."""
    return pc.binary_join_element_wise(*parts, "")
