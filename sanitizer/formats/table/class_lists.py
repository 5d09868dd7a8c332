"""The class names that accompany a table: Hugging Face's `ClassLabel`, and the descriptions of Open Images."""

import csv
import re
from dataclasses import replace

from sanitizer.formats.dataset import Dataset
from sanitizer.formats.document_search import get_dataset_root
from sanitizer.formats.huggingface.card import find_card
from sanitizer.formats.huggingface.class_labels import ClassLabels, read_schema_labels
from sanitizer.formats.objects import CLASS_KEYS
from sanitizer.formats.source import Source
from sanitizer.formats.table.parquet_file import open_parquet_file
from sanitizer.formats.table.rows import PARQUET_EXTENSIONS, TableReader
from sanitizer.formats.table.search import (
    is_metadata_file,
)
from sanitizer.storage import paths, read_document


def read_feature_classes(source: Source, path: str, table: TableReader) -> dict[int, str]:
    """Return the `ClassLabel` names of the class column or the objects of `table`, which is `path`."""
    labels: ClassLabels = {}
    if path.lower().endswith(PARQUET_EXTENSIONS):
        with open_parquet_file(path) as parquet_file:
            labels = read_schema_labels(parquet_file.schema_arrow)
    if not source.is_file and is_metadata_file(path) and paths.get_stem(path) == "metadata":
        labels |= find_card(source.directory).get_labels(path)
    name_by_role = {role: table.column_names[index] for role, index in table.index_by_role.items()}
    field_paths: list[tuple[str, ...]]
    if "objects" in name_by_role:
        field_paths = [(name_by_role["objects"], key) for key in CLASS_KEYS]
    else:
        field_paths = [(name_by_role.get("class", ""),)]
    return dict(enumerate(next(filter(None, map(labels.get, field_paths)), [])))


def apply_class_descriptions(dataset: Dataset, source: Source, class_codes: list[str]) -> Dataset:
    """Return `dataset` with the classes of Open Images. Without a description file, `class_codes` are the names."""
    descriptions = _read_class_descriptions(source) or {code: code for code in class_codes}
    class_ids = {code: class_id for class_id, code in enumerate(descriptions)}
    return replace(dataset, classes=dict(enumerate(descriptions.values())), class_ids=class_ids)


def _read_class_descriptions(source: Source) -> dict[str, str]:
    """Return the class names by code, from the separate file in which Open Images lists them."""
    root = get_dataset_root(source)
    for directory in (source.directory, root, paths.join(root, "metadata")):
        for name in source.list_cached(directory).files:
            if re.search(r"class-descriptions.*\.csv$|^classes\.csv$", name):
                rows = csv.reader(read_document(paths.join(directory, name)).splitlines())
                return {row[0]: row[1] for row in rows if len(row) > 1 and row[0] != "LabelName"}
    return {}
