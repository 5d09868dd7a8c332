"""Reading a CSV file as batches of columns.

The `csv` module splits the cells. The parsers of Arrow and DuckDB report no line number for a row, and treat neither a
space before a quote nor a row with extra cells as spreadsheets do.
"""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray, IndexArray, to_bool_array
from sanitizer.errors import UsageError
from sanitizer.formats.documents import read_text_lines
from sanitizer.formats.table.batches import SAMPLE_ROW_COUNT, RowBatch, TableFile, encode_cells
from sanitizer.formats.table.columns import CENTER_ROLES, CORNER_ROLES, SIZE_ROLES
from sanitizer.formats.table.csv_header import CsvHeader, convert_list_line, find_header
from sanitizer.formats.text_columns import match_pattern

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MAX_LINES_PER_CSV_ROW = 20
ROWS_PER_BATCH = 20_000
MIN_ROWS_PER_BATCH = 400  # each column of a batch has a fixed cost
MAX_CELLS_PER_BATCH = 400_000
COORDINATE_ROLES = {*CORNER_ROLES, *SIZE_ROLES, *CENTER_ROLES}
DECIMAL_COMMA = re.compile(r"-?[\d.]++,\d++")
POINT_SEPARATED = r"^\s*-?[1-9]\d{0,2}\.\d{3}\s*$"


def open_csv(path: str, name_by_role: Mapping[str, str]) -> TableFile:
    """Read the start of `path`. `name_by_role` is the setting `table.columns`."""
    lines = read_text_lines(path)
    first_lines = list(islice(lines, SAMPLE_ROW_COUNT))
    if not first_lines or "\0" in first_lines[0]:
        raise UsageError(f"{path} is empty, or is not text; save it as CSV in UTF-8")
    header = find_header(path, first_lines, name_by_role)
    first_lines = first_lines[header.line_index + 1 :]
    if header.is_list:
        first_lines = list(map(convert_list_line, first_lines))
        lines = map(convert_list_line, lines)
    first_rows: list[list[str]] = []
    with suppress(csv.Error):  # `_split_rows` reports it
        first_rows.extend(csv.reader(first_lines, delimiter=header.delimiter, skipinitialspace=True))
    first_rows = [row for row in first_rows if row and row[: len(header.cells)] != header.cells]
    read_batches = partial(_read_batches, path, header, chain(first_lines, lines), first_rows)
    return TableFile([cell.strip() for cell in header.cells], first_rows, read_batches)


def _read_batches(
    path: str,
    header: CsvHeader,
    data_lines: Iterator[str],
    first_rows: list[list[str]],
    index_by_role: Mapping[str, int],
    db: "DuckDBPyConnection",
) -> Iterator[RowBatch]:
    """Yield the rows after `header`, except blank ones, comments and repeats of the header."""
    column_count = len(header.cells)
    coordinate_roles = COORDINATE_ROLES & index_by_role.keys()
    coordinates = (
        row[index_by_role[role]] for row in first_rows if len(row) >= column_count for role in coordinate_roles
    )
    has_decimal_commas = any(map(DECIMAL_COMMA.fullmatch, coordinates))
    for line_numbers, rows in _split_rows(path, header, data_lines):
        is_kept = _find_data_rows(rows, header.cells)
        rows = rows.filter(is_kept)
        cells = {role: _get_column(rows, index) for role, index in index_by_role.items()}
        extra_text = pc.binary_join(pc.list_slice(rows, column_count), "")
        is_complete = (rows.value_lengths().to_numpy() >= column_count) & to_bool_array(pc.equal(extra_text, ""))
        is_ambiguous = np.zeros(len(rows), bool)
        for role in coordinate_roles if has_decimal_commas else ():
            is_ambiguous |= match_pattern(cells[role], POINT_SEPARATED)
        message = "other rows have decimal commas, so a point as in 1.024 may separate thousands; remove it"
        yield RowBatch(
            line_numbers[is_kept], encode_cells(cells, db), is_complete, pc.if_else(is_ambiguous, message, None)
        )


def _split_rows(path: str, header: CsvHeader, data_lines: Iterator[str]) -> Iterator[tuple[IndexArray, pa.Array]]:
    """Yield batches of the first line number and the list of cells of each row. Raise UsageError for invalid CSV."""
    reader = csv.reader(data_lines, delimiter=header.delimiter, skipinitialspace=True)
    rows_with_line_counts = zip(reader, map(attrgetter("line_num"), repeat(reader)), strict=False)
    batch_size = min(ROWS_PER_BATCH, max(MAX_CELLS_PER_BATCH // len(header.cells), MIN_ROWS_PER_BATCH))
    while True:
        consumed_line_count = reader.line_num
        items: list[tuple[list[str], int]] = []
        cause = None
        try:
            items.extend(islice(rows_with_line_counts, batch_size))  # keeps the rows before an error
        except csv.Error as error:
            cause = str(error)
        rows = pa.array(list(map(itemgetter(0), items)), pa.list_(pa.string()))
        line_numbers = np.array([consumed_line_count, *map(itemgetter(1), items)]) + header.line_index + 2
        line_counts = np.diff(line_numbers)
        is_short = rows.value_lengths().to_numpy() < len(header.cells)
        is_unclosed = (line_counts > MAX_LINES_PER_CSV_ROW) | ((line_counts > 1) & is_short)
        if is_unclosed.any():
            line_number = line_numbers[is_unclosed.argmax()]
            raise UsageError(f"{path} is not valid CSV at line {line_number}: a quote is never closed")
        if cause:
            raise UsageError(f"{path} is not valid CSV at line {line_numbers[-1]}: {cause}")
        if not items:
            return
        yield line_numbers[:-1], rows


def _find_data_rows(rows: pa.Array, header_cells: list[str]) -> BoolArray:
    """Return which `rows` are not blank, a comment or the header."""
    first_cells = _get_column(rows, 0)
    is_skipped = to_bool_array(pc.equal(pc.utf8_trim_whitespace(pc.binary_join(rows, "")), ""))
    is_skipped |= match_pattern(first_cells, "^(# |```)")
    for index in np.flatnonzero(to_bool_array(pc.equal(first_cells, header_cells[0]))):
        is_skipped[index] |= rows[index].as_py()[: len(header_cells)] == header_cells
    return ~is_skipped


def _get_column(rows: pa.Array, index: int) -> pa.Array:
    """Return the cell at `index` of each row, or null where a row is too short."""
    offsets = rows.offsets.to_numpy()
    positions = offsets[:-1] + index
    return rows.values.take(pa.array(positions, mask=positions >= offsets[1:]))
