"""Encode the quarantine table as CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sanitizer.schemas import QUARANTINE_CSV

HEADER = ",".join(QUARANTINE_CSV.names).encode() + b"\n"
# A spreadsheet that is configured for another separator starts a new cell after each of `;`, tab and line break.
FORMULA_START = r'(^|[;\t\r\n])([ \f"]*[=+\-@])'


def write_quarantine_csv(partitions: Iterable[pa.Table], path: Path) -> None:
    with path.open("wb") as file:
        file.write(HEADER)
        file.writelines(map(encode_csv_rows, partitions))


def encode_csv_rows(quarantine: pa.Table) -> bytes:
    """Return the rows without a header, with an apostrophe before any text that would be evaluated as a formula."""
    cells = [pc.binary_join(column, " ") if pa.types.is_list(column.type) else column for column in quarantine.columns]
    escaped = [pc.replace_substring_regex(column, FORMULA_START, r"\1'\2") for column in cells]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(
        pa.table(escaped, quarantine.column_names), sink, pyarrow.csv.WriteOptions(include_header=False)
    )
    return sink.getvalue().to_pybytes()
