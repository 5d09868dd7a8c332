"""Reading a JSON Lines file as batches of columns."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sanitizer.errors import UsageError
from sanitizer.formats.documents import build_line_batches, read_record_lines
from sanitizer.formats.json_columns import PLAIN_RECORD, extract_fields, find_plain_objects
from sanitizer.formats.table.batches import SAMPLE_ROW_COUNT, RowBatch, TableFile
from sanitizer.formats.text_columns import replace_values

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def open_json_lines(path: str) -> TableFile:
    """Read the start of `path`. The column names are the keys of the first `SAMPLE_ROW_COUNT` objects."""
    lines = read_record_lines(path)
    first_lines = list(islice(lines, SAMPLE_ROW_COUNT))
    records = [_parse_line(text)[0] for _, text in first_lines]
    column_names = list({key: None for record in records for key in record})
    if not column_names:
        cause = "it is empty"
        if first_lines:
            line_number, text = first_lines[0]
            cause = f"line {line_number}: {_parse_line(text)[1] or {}}"
        raise UsageError(f"{path} does not have a JSON object on each line; {cause}")
    first_rows = [list(map(record.get, column_names)) for record in records]
    return TableFile(column_names, first_rows, partial(_read_batches, chain(first_lines, lines), column_names))


def _read_batches(
    lines: Iterator[tuple[int, str]],
    column_names: Sequence[str],
    index_by_role: Mapping[str, int],
    db: "DuckDBPyConnection",
) -> Iterator[RowBatch]:
    names = [column_names[index] for index in index_by_role.values()]
    for line_numbers, texts in build_line_batches(lines):
        is_plain = find_plain_objects(texts, names, PLAIN_RECORD)
        parsed = list(map(_parse_line, texts.filter(~is_plain).to_pylist()))
        cells = {
            role: replace_values(column, ~is_plain, [json.dumps(record.get(name)) for record, _ in parsed])
            for role, name, column in zip(index_by_role, names, extract_fields(texts, is_plain, names, db), strict=True)
        }
        errors = replace_values(pa.nulls(len(texts), pa.string()), ~is_plain, [error for _, error in parsed])
        yield RowBatch(line_numbers, cells, np.ones(len(texts), bool), errors)


def _parse_line(text: str) -> tuple[dict[str, Any], str | None]:
    """Return the object in `text` and None, or an empty dict and an error message."""
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        return {}, f"it is not valid JSON at column {getattr(error, 'colno', 1)}"
    return (record, None) if isinstance(record, dict) else ({}, "it is not a JSON object")
