"""ImageNet's layout: the training images are in `train/CLASS/`, and only the other splits have tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from sanitizer.errors import UsageError
from sanitizer.formats.annotation_index import AnnotationIndex
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.labels import parse_number
from sanitizer.formats.messages import join_names
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME, get_split_role, infer_document_split
from sanitizer.formats.table.cells import INTEGER_CLASS
from sanitizer.formats.table.image_labels import ClassStatistics
from sanitizer.storage import paths

DIRECTORY_SCHEMA = pa.schema(
    {"directory_index": pa.int32(), "split": pa.string(), "class_name": pa.string(), "class_number": pa.int64()}
)
ADD_IMAGES = """
INSERT INTO image_entries BY NAME
SELECT ? AS document_index, directory_index || '/' || name AS image_id, name, class_directories.*
FROM files JOIN class_directories USING (directory_index) WHERE is_image(extension)
"""
LABEL_COLUMNS = ("label", "label_size", "label_version")


def add_class_tree(source: Source, tables: Sequence[str], index: AnnotationIndex, catalog: Catalog) -> list[str]:
    """Add the images of a training directory that `tables` do not cover. Return its sorted classes, if any."""
    splits = [infer_document_split(path, source.directory) for path in tables]
    names = [name for name in source.entries.directories if SPLIT_NAME.fullmatch(name)]
    names = [name for name in names if get_split_role(name) == "train"]
    if source.is_file or len(names) != 1 or not all(split and get_split_role(split) != "train" for split in splits):
        return []
    (split,) = names
    root = paths.join(source.directory, split)
    catalog.scan_directories([root], recursive=True)
    class_by_directory = {
        directory: paths.make_relative(directory, root).partition("/")[0]
        for directory in catalog.find_directories("is_image(extension)")
        if directory != root and paths.is_within(directory, root)
    }
    classes = sorted(set(class_by_directory.values()))
    has_numbers = all(map(INTEGER_CLASS.fullmatch, classes))
    rows = [
        (catalog.register_directory(directory), split, name, int(parse_number(name)) if has_numbers else None)
        for directory, name in class_by_directory.items()
    ]
    catalog.load_table("class_directories", DIRECTORY_SCHEMA, rows)
    listed_images = catalog.db.sql("FROM image_entries SEMI JOIN class_directories USING (directory_index) LIMIT 1")
    if len(classes) < 2 or listed_images.fetchall():
        return []
    document_index = index.begin_document(root, split, PathResolver([root], [root], []))
    catalog.db.execute(ADD_IMAGES, [document_index])
    return classes


def match_tree_classes(
    table: str, directory_names: list[str], statistics: ClassStatistics, class_list: Mapping[int, str] | None
) -> Mapping[int, str] | None:
    """Return the class list that relates the labels of `table` to `directory_names`, if they are not those names.

    Raise UsageError if the relation is ambiguous.
    """
    if class_list and set(directory_names) <= set(class_list.values()):
        return class_list
    if statistics.names <= set(directory_names):
        statistics.names.update(directory_names)
        return class_list
    # ImageNet's development kit numbers the classes from 1, in another order than that of their names.
    is_index = "0" in statistics.names and statistics.names <= set(map(str, range(len(directory_names))))
    if is_index and not class_list and not all(map(INTEGER_CLASS.fullmatch, directory_names)):
        return dict(enumerate(directory_names))
    raise UsageError(
        f"the labels {join_names(sorted(statistics.names - set(directory_names)))} in {table} are neither names of the "
        f"{len(directory_names)} training class directories nor their indices from 0; list those names in classes.txt "
        "in the order of the ids, or add a train.txt of paths and labels"
    )


def clear_tree_labels(plan: SamplePlan) -> SamplePlan:
    """Return `plan` without a label file for the images of `add_class_tree`, whose document is the last."""
    is_listed = "label <> (SELECT arg_max(path, document_index) FROM documents)"
    columns = ", ".join(f"CASE WHEN {is_listed} THEN {name} END AS {name}" for name in LABEL_COLUMNS)
    return replace(plan, samples=plan.samples.select(f"* REPLACE ({columns})"))
