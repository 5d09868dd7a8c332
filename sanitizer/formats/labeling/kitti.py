"""The `kitti` format: a text file per image. A line has a class, three values, a box, seven 3D values and any score."""

import re
from collections.abc import Mapping
from math import isnan

import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.formats.labeling.file_reader import FileReader, split_lines
from sanitizer.formats.labeling.shapes import ShapeBuilder
from sanitizer.formats.labeling.text_rows import CLASS_NAME, NUMBER, RowLayout, build_row_lists, parse_number_columns
from sanitizer.formats.labeling.values import RecordError, parse_numbers
from sanitizer.formats.labels import parse_number
from sanitizer.formats.source import Source
from sanitizer.formats.voc.image_sets import REQUIRED_SPLITS, ImageSet, find_image_sets
from sanitizer.storage import paths

SIGNATURE = re.compile(
    r"\A\s*+[^\W\d][^\s:]*+(?: [^\W\d]\S*+)*+(?:[ \t]++[-+.\d][-+.,\deE]*+){14,15}[ \t]*+(?:[\r\n]|\Z)"
)
VALUE_COUNTS = (14, 15)
IGNORED_CLASS = "dontcare"


def add_label(builder: ShapeBuilder, content: bytes) -> None:
    builder.add_shapes(split_lines(content), _add_line)


def _build_fields(rows: pa.Array) -> dict[str, pa.Array]:
    names = pc.list_element(rows, 0)
    is_crowd = pc.if_else(pc.equal(pc.ascii_lower(names), IGNORED_CLASS), True, None)
    return {"class_name": names, "values": build_row_lists(parse_number_columns(rows, 4, 8)), "crowd": is_crowd}


def _add_line(builder: ShapeBuilder, fields: list[str]) -> None:
    name_length = 1  # converters write class names with spaces
    while len(fields) - name_length > min(VALUE_COUNTS) and isnan(parse_number(fields[name_length])):
        name_length += 1
    if len(fields) - name_length not in VALUE_COUNTS:
        raise RecordError(f"it has {len(fields)} columns, not 15, or 16 with a score")
    name = " ".join(fields[:name_length])
    builder.add_box(name, parse_numbers(fields[name_length:], "the values")[3:7])
    if name.lower() == IGNORED_CLASS:
        builder.set_field("crowd", True)


def find_split_lists(source: Source, root: str, label_roots: Mapping[str, str]) -> list[ImageSet]:
    """Return the lists that divide `training/`. The names in `test.txt` are those of other images, in `testing/`."""
    training_roots = {
        image_root: label_root
        for image_root, label_root in label_roots.items()
        if paths.get_name(paths.get_parent(label_root)) == "training"
    }
    list_directories = ["ImageSets", "../ImageSets"] if len(training_roots) == 1 else []
    image_sets = find_image_sets(source, root, training_roots, list_directories)
    return [image_set for image_set in image_sets if image_set.split in REQUIRED_SPLITS]


LAYOUT = RowLayout(f"{CLASS_NAME}(?: {NUMBER}){{14,15}}", _build_fields)
READER = FileReader("kitti", "txt", SIGNATURE, "Line", add_label, find_image_sets=find_split_lists, layout=LAYOUT)
FORMAT = READER.create_format()
