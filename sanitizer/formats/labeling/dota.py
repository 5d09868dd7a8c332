"""The `dota` format: a text file per image. A line has four corners in pixels, a class and any difficulty."""

import re
from math import isnan

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.labeling.file_reader import FileReader, split_lines
from sanitizer.formats.labeling.shapes import ShapeBuilder
from sanitizer.formats.labeling.text_rows import CLASS_NAME, NUMBER, RowLayout, build_row_lists, parse_number_columns
from sanitizer.formats.labeling.values import RecordError, parse_numbers
from sanitizer.formats.labels import parse_number

# The class has a letter, as `2-wheeler` does, or is an integer before a difficulty. No YOLO row ends in those.
SIGNATURE = re.compile(
    r"\A\s*+(?:imagesource:|gsd:|(?:[-+.\d][-+.,\deE]*+[ \t]++){8}"
    r"(?:[^\W\d]|\d[-+\d]*+(?![eE][-+]?\d)[^\W\d]|\d++[ \t]++[012][ \t]*+(?:[\r\n]|\Z)))"
)
HEADER_PREFIXES = ("imagesource:", "gsd:", "acquisition")
COORDINATE_COUNT = 8
DIFFICULTIES = ("0", "1", "2")  # the tiling tools write 2 for an object that a tile cuts


def add_label(builder: ShapeBuilder, content: bytes) -> None:
    lines = split_lines(content)
    builder.add_shapes((line for line in lines if not line[1][0].startswith(HEADER_PREFIXES)), _add_line)


def _add_line(builder: ShapeBuilder, fields: list[str]) -> None:
    words = fields[COORDINATE_COUNT:]
    difficulty = words.pop() if len(words) > 1 and words[-1] in DIFFICULTIES else "0"
    if not words or (len(words) > 1 and not all(isnan(parse_number(word)) for word in words[1:])):
        raise RecordError(f"its {len(fields)} columns are not 8 coordinates, a class and a difficulty from 0 to 2")
    builder.add_rotated_box(" ".join(words), parse_numbers(fields[:COORDINATE_COUNT], "the corners"))
    builder.set_field("difficult", difficulty != "0")


def _build_fields(rows: pa.Array) -> dict[str, pa.Array]:
    rings = parse_number_columns(rows, 0, COORDINATE_COUNT)
    points = rings.reshape(-1, COORDINATE_COUNT // 2, 2)
    return {
        "class_name": pc.list_element(rows, COORDINATE_COUNT),
        "values": build_row_lists(np.hstack([points.min(axis=1), points.max(axis=1)])),
        "polygon": pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32), build_row_lists(rings)),
        "rotated": pa.repeat(True, len(rows)),
        "difficult": pc.not_equal(pc.list_element(rows, COORDINATE_COUNT + 1), "0"),
    }


LAYOUT = RowLayout(f"(?:{NUMBER} ){{8}}{CLASS_NAME} [012]", _build_fields, r"(?:(?:imagesource|gsd):[ -~]*\r?\n)*")
READER = FileReader("dota", "txt", SIGNATURE, "Line", add_label, reads_data_yaml=True, layout=LAYOUT)
FORMAT = READER.create_format()
