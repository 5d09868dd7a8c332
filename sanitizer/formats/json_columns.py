"""Validating JSON objects and extracting their fields as Arrow columns, in compiled code.

The `json` module defines what a document means. RE2 and DuckDB read only *plain* objects, on which they agree with it:
valid ones with little nesting, no escape in a key, no surrogate and no very long number.
"""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray
from sanitizer.formats.text_columns import match_pattern

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SPACE = r"[ \t\r\n]*"
KEY = r'"[^"\\\x00-\x1f]*"'
STRING = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u(?:[0-9a-cefA-CEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})*"'
NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9][0-9]?)?"
SCALAR = f"(?:{NUMBER}|{STRING}|true|false|null|NaN)"
LONG_NUMBER = "[0-9]{99}"


def _build_list_pattern(item: str) -> str:
    return rf"\[{SPACE}(?:{item}{SPACE}(?:,{SPACE}{item}{SPACE})*)?\]"


def build_object_pattern(value: str) -> str:
    member = f"{KEY}{SPACE}:{SPACE}{value}{SPACE}"
    return rf"\{{{SPACE}(?:{member}(?:,{SPACE}{member})*)?\}}"


# A member is a scalar, a list of scalars, a list of lists of numbers, or an object of scalars and lists of numbers.
SHALLOW_VALUE = f"(?:{SCALAR}|{_build_list_pattern(NUMBER)})"
PLAIN_OBJECT = build_object_pattern(
    f"(?:{SCALAR}|{_build_list_pattern(SHALLOW_VALUE)}|{build_object_pattern(SHALLOW_VALUE)})"
)
# A member may also be an object of such lists, as `objects` is in the metadata of a Hugging Face dataset.
FLAT_VALUE = f"(?:{SCALAR}|{_build_list_pattern(SHALLOW_VALUE)})"
PLAIN_RECORD = build_object_pattern(f"(?:{FLAT_VALUE}|{build_object_pattern(FLAT_VALUE)})")


def find_plain_objects(texts: pa.Array, names: Sequence[str], pattern: str = PLAIN_OBJECT) -> BoolArray:
    """Return which of `texts` match `pattern`, with each of the keys `names` at most once."""
    # DuckDB returns the first value of a repeated key, and the `json` module the last.
    repeated_keys = [f'"{re.escape(name)}".*"{re.escape(name)}"' for name in names]
    is_excluded = match_pattern(texts, "(?s)" + "|".join([LONG_NUMBER, *repeated_keys]))
    return match_pattern(texts, f"^{pattern}$") & ~is_excluded


def extract_fields(
    texts: pa.Array, is_plain: BoolArray, names: Sequence[str], db: "DuckDBPyConnection"
) -> list[pa.Array]:
    """Return the JSON text of each of the fields `names`. It is `null` for an absent field, and unless `is_plain`."""
    if not is_plain.any():
        return [pa.repeat("null", len(texts))] * len(names)
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    literals = ", ".join("'" + pointer.replace("'", "''") + "'" for pointer in pointers)
    (fields,) = evaluate_columns([f"json_extract(text, [{literals}])"], {"text": pc.if_else(is_plain, texts, "{}")}, db)
    return [pc.list_element(fields, index).cast(pa.string()).fill_null("null") for index in range(len(names))]


def evaluate_columns(
    expressions: Sequence[str], columns: Mapping[str, pa.Array], db: "DuckDBPyConnection"
) -> list[pa.Array]:
    """Return the value of each of the SQL `expressions` for each row of `columns`, in the order of those rows."""
    rows = pa.table(dict(columns))
    relation = db.from_arrow(rows.append_column("row_index", pa.array(np.arange(len(rows)))))
    results = relation.select(", ".join([*expressions, "row_index"])).to_arrow_table()
    order = np.argsort(results["row_index"].to_numpy(), kind="stable")  # DuckDB may reorder rows
    return [column.combine_chunks().take(order) for column in results.columns[:-1]]
