"""Reading the labels of whole images from the rows of a table: classes and captions."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sanitizer.arrays import BoolArray, to_bool_array
from sanitizer.arrow import build_list_array, get_list_indices
from sanitizer.formats.class_names import is_multi_label_dataset
from sanitizer.formats.labels import parse_number
from sanitizer.formats.table.cells import INTEGER_CLASS, format_cells, split_classes
from sanitizer.formats.table.indicators import read_indicators
from sanitizer.formats.table.rows import TableReader
from sanitizer.formats.text_columns import concatenate_text, map_distinct

if TYPE_CHECKING:
    from sanitizer.config.formats import TableSettings


@dataclass
class ClassStatistics:
    """What the class cells of all tables of a dataset have shown so far."""

    is_declared_multi_label: bool
    names: set[str] = field(default_factory=set)
    """The text of each class of an image or of a box."""
    column_names: dict[str, None] = field(default_factory=dict)
    """The classes that have an indicator column, in the order of those."""
    row_count: int = 0
    """The rows that have a class or an empty list."""
    irregular_row_count: int = 0
    """Those of them that have several classes or an empty list."""

    @property
    def is_multi_label(self) -> bool:
        return self.is_declared_multi_label or is_multi_label_dataset(self.irregular_row_count, self.row_count)

    @property
    def has_integer_ids(self) -> bool:
        return not self.column_names and all(map(INTEGER_CLASS.fullmatch, self.names))


class ImageClassColumns(NamedTuple):
    """The classes of the rows of a batch. A row has either a single class or a record."""

    single_classes: dict[str, pa.Array]
    """The columns `class_name`, and `class_number` where that is an integer."""
    records: pa.Array
    errors: pa.Array


def read_image_classes(
    cells: Mapping[str, pa.Array],
    is_valid: BoolArray,
    table: TableReader,
    settings: "TableSettings",
    statistics: ClassStatistics,
) -> ImageClassColumns:
    """Return the classes in `cells`, and add those of the rows that are `is_valid` to `statistics`."""
    row_count = len(is_valid)
    errors = pa.nulls(row_count, pa.string())
    if table.indicator_names:
        texts = format_cells(pa.concat_arrays([cells[role] for role in table.indicator_names]))
        lists, errors = read_indicators(texts, list(table.indicator_names.values()))
    else:
        texts = format_cells(cells.get("class", pa.repeat("null", row_count)))
        lists = map_distinct(texts, partial(split_classes, separator=settings.separator), pa.list_(pa.string()))

    has_list = to_bool_array(lists.is_valid())
    is_single = to_bool_array(pc.equal(lists.value_lengths(), 1))
    is_valid = is_valid & to_bool_array(errors.is_null())
    statistics.row_count += int(np.count_nonzero(has_list & is_valid))
    statistics.irregular_row_count += int(np.count_nonzero(has_list & is_valid & ~is_single))
    if "boxes" not in cells:
        statistics.names.update(lists.filter(is_valid).flatten().unique().to_pylist())

    is_single &= not settings.multi_label  # then the rows of one image add up
    names = lists.values.take(pa.array(lists.offsets.to_numpy()[:-1], mask=~is_single))
    numbers = map_distinct(names, _parse_class_number, pa.int64())
    records = _encode_class_lists(pc.if_else(is_single, None, lists))
    return ImageClassColumns({"class_name": names, "class_number": numbers}, records, errors)


def encode_captions(cells: Mapping[str, pa.Array]) -> pa.Array:
    """Return the record of each row's captions. Beside a manifest's `boxes`, null is no caption."""
    records = concatenate_text('{"captions":[', cells["caption"], ",", cells.get("other_captions", "null"), "]}")
    return pc.if_else(pc.equal(cells["caption"], "null"), None, records) if "boxes" in cells else records


def _parse_class_number(text: str) -> int | None:
    return int(parse_number(text)) if INTEGER_CLASS.fullmatch(text) else None


def _encode_class_lists(lists: pa.Array) -> pa.Array:
    """Return the record of each list that is not null."""
    items = map_distinct(lists.flatten(), json.dumps)
    encoded = build_list_array(get_list_indices(lists)[0], items, len(lists), to_bool_array(lists.is_null()))
    return concatenate_text('{"classes":[', pc.binary_join(encoded, ","), "]}")
