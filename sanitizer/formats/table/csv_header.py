"""Finding the header of a CSV file, or naming the columns of a file that has none."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from statistics import median
from typing import NamedTuple

from sanitizer.codecs import CODEC_BY_EXTENSION, is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.list_text import COMMENT_LINE, parse_cell, strip_quotes
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.formats.table.columns import assign_roles
from sanitizer.text import RECORD_PADDING, VALUE_PADDING

CSV_DELIMITERS = ",;\t|"
MAX_HEADER_LENGTH = 100_000
HEADER_SEARCH_LINES = 20
MIN_CAPTION_WORDS = 4
# A line of a `path label` list. The path may contain spaces. Flickr8k appends a caption's index to it.
LIST_LINE = re.compile(rf"""(?is)(.*?\.(?:{"|".join(CODEC_BY_EXTENSION)})["']?)(?:#\d+)?\s(.*)""")
SEVERAL_NUMBERS = re.compile(r"[-\d.]++(?:[\s,]++[-\d.]++)++")


class CsvHeader(NamedTuple):
    """The column names of a CSV file, and how its rows are written."""

    line_index: int
    """The index of the line that precedes the rows; -1 if they start the file."""
    delimiter: str
    cells: list[str]
    is_list: bool = False
    """Whether whitespace separates a path from its label, so that each line needs `convert_list_line`."""


def find_header(path: str, lines: Sequence[str], name_by_role: Mapping[str, str]) -> CsvHeader:
    """Return the first line and delimiter that give the most roles, or else names for the columns of `lines`."""
    candidates = [
        CsvHeader(line_index, delimiter, _split_line(line, delimiter))
        for (line_index, line), delimiter in product(enumerate(lines[:HEADER_SEARCH_LINES]), CSV_DELIMITERS)
    ]
    rows = [row for row in candidates if _is_row(lines[row.line_index], row.cells)]
    row_indices = {row.line_index for row in rows}
    headers = [header for header in candidates if header.line_index not in row_indices]
    header = max(headers, key=lambda header: len(assign_roles(header.cells, name_by_role)), default=None)
    if header and (not rows or "image" in assign_roles(header.cells, name_by_role)):
        return header
    first_row = max(rows, key=lambda row: (-row.line_index, _has_image(row.cells), len(row.cells)))
    for header in reversed(headers):  # its names are unknown, which the caller reports
        precedes_rows = header.line_index < first_row.line_index and header.delimiter == first_row.delimiter
        if precedes_rows and len(header.cells) > 1 and not COMMENT_LINE.match(lines[header.line_index]):
            return header
    return _build_header(path, lines[first_row.line_index :], first_row, name_by_role)


def convert_list_line(line: str) -> str:
    """Return a line of a `path label` list as a line of CSV with two cells."""
    text = line.strip(RECORD_PADDING + VALUE_PADDING)
    if COMMENT_LINE.match(text):
        return "\n"
    if not text.startswith('"') or (text.endswith('"') and text.count('"') == 2):  # a spreadsheet quotes whole lines
        text = parse_cell(text)
    match = LIST_LINE.match(f"{text} ")  # the label may be empty
    cells = (strip_quotes(cell.strip()).replace('"', '""') for cell in (match.groups() if match else (text, "")))
    return '"{}","{}"\n'.format(*cells)


def _build_header(path: str, lines: Sequence[str], first_row: CsvHeader, name_by_role: Mapping[str, str]) -> CsvHeader:
    """Return a header for `lines`, which start with `first_row`. Raise UsageError if the columns are ambiguous."""
    is_list = not (len(first_row.cells) > 1 and _has_image(first_row.cells)) and any(
        map(LIST_LINE.match, map(str.strip, lines))
    )
    delimiter = "," if is_list else first_row.delimiter
    rows = [_split_line(convert_list_line(line) if is_list else line, delimiter) for line in lines]
    column_count = max(Counter(len(row) for row in rows if len(row) > 1).most_common(1), default=(1, 0))[0]
    names = [f"column{number}" for number in range(1, column_count + 1)]
    image_index = next((index for index, cell in enumerate(rows[0][:column_count]) if _has_image([cell])), 0)
    if not name_by_role and column_count > 1:
        values = [row[1 - image_index].strip() for row in rows if len(row) == column_count == 2]
        if role := _infer_role(values):
            names[1 - image_index] = role
        else:
            raise UsageError(
                f"{path} has no header, and its rows are not a path and one label; give it a header, "
                "or name the columns by number, as in --set 'table.columns={class: column2}'"
            )
    if names[image_index] not in name_by_role.values():
        names[image_index] = "image"
    return CsvHeader(first_row.line_index - 1, delimiter, names, is_list)


def _infer_role(values: Sequence[str]) -> str | None:
    """Return the role of the second of two columns, or None if `values` are mostly paths or may be coordinates."""
    if 2 * sum(bool(is_image_name(value) or SEVERAL_NUMBERS.fullmatch(value)) for value in values) >= len(values):
        return None
    if all(map(SPLIT_NAME.fullmatch, values)):
        return "split"
    return "caption" if median(len(value.split()) for value in values) >= MIN_CAPTION_WORDS else "class"


def _split_line(line: str, delimiter: str) -> list[str]:
    """Return the cells of `line`, without the empty ones at its end."""
    cells = next(csv.reader([line[:MAX_HEADER_LENGTH].strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _is_row(line: str, cells: Sequence[str]) -> bool:
    return not COMMENT_LINE.match(line) and (_has_image(cells) or bool(LIST_LINE.match(line[:MAX_HEADER_LENGTH])))


def _has_image(cells: Sequence[str]) -> bool:
    return any(is_image_name(cell.strip()) for cell in cells)
