"""Building the sample plan of formats with one label file per image, matched by file stem.

Matching runs in both directions, so that labels without an image appear in the plan as orphans.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from sanitizer.formats.catalog import Catalog
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.splits import infer_directory_split
from sanitizer.storage import paths

SplitDirectory = tuple[str | None, str]

# The stems of text files that commonly lie among label files.
NON_LABEL_STEM = r"(?i)(_?classes|labels|predefined_classes|readme.*|licen[sc]e.*|(train|val|valid|trainval|test)\d*)"
SPLIT_DIRECTORY_SCHEMA = pa.schema({"split": pa.string(), "directory_index": pa.int32()})
LIST_ENTRY_SCHEMA = SPLIT_DIRECTORY_SCHEMA.append(pa.field("name", pa.string()))
DOCUMENT_SCHEMA = pa.schema({"directory_index": pa.int32(), "name": pa.string()})
DIRECTORY_LABELS_SCHEMA = pa.schema(
    {
        "directory_index": pa.int32(),
        "class_name": pa.string(),
        "primary_label_index": pa.int32(),
        "secondary_label_index": pa.int32(),
    }
)

CREATE_TABLES = """
CREATE TABLE directory_details AS FROM directory_labels JOIN prefixes USING (directory_index);
CREATE TEMP VIEW label_files AS FROM files WHERE extension = get_label_extension() AND size IS NOT NULL;

-- The images of the trees, and the list entries that no tree of the same split covers.
CREATE TEMP VIEW images AS
    SELECT file_id, split, directory_index, name, stem, size, version
    FROM tree_directories JOIN files USING (directory_index) WHERE is_image(extension)
    UNION ALL
    SELECT file_id, split, directory_index, name, get_stem(name), size, version
    FROM (SELECT DISTINCT * FROM list_entries) AS entry LEFT JOIN files USING (directory_index, name)
    WHERE NOT (files.name IS NOT NULL AND is_image(extension) AND EXISTS (
        FROM tree_directories tree
        WHERE tree.directory_index = entry.directory_index AND tree.split IS NOT DISTINCT FROM entry.split));

CREATE TABLE paired AS
    SELECT images.*,
        coalesce(primary_label.file_id, secondary_label.file_id) AS label_id,
        coalesce(primary_label.directory_index, secondary_label.directory_index) AS label_directory_index,
        coalesce(primary_label.size, secondary_label.size) AS label_size,
        coalesce(primary_label.version, secondary_label.version) AS label_version
    FROM images JOIN directory_details USING (directory_index)
    LEFT JOIN label_files primary_label
        ON primary_label.directory_index = primary_label_index AND primary_label.stem = images.stem
    LEFT JOIN (FROM label_files WHERE directory_index IN (SELECT secondary_label_index FROM directory_details))
        AS secondary_label
        ON secondary_label.directory_index = secondary_label_index AND secondary_label.stem = images.stem;
DROP VIEW images;

-- The label files that match several images.
CREATE TABLE ambiguous_labels AS
    SELECT label_id, min(key_prefix || name) AS first_key, max(key_prefix || name) AS last_key
    FROM paired JOIN prefixes USING (directory_index)
    WHERE size IS NOT NULL AND label_id IN (SELECT label_id FROM paired GROUP BY label_id HAVING count(*) > 1)
    GROUP BY label_id HAVING first_key <> last_key;

-- A label is not an orphan if its image exists, even if no list names that image.
CREATE TABLE orphans AS
    WITH unpaired AS (
        SELECT files.*, split FROM files JOIN label_directories USING (directory_index)
        ANTI JOIN paired ON paired.label_id = files.file_id
        WHERE lower(extension) = get_label_extension() AND size IS NOT NULL),
    with_image AS (
        SELECT unnest([primary_label_index, secondary_label_index]) AS directory_index, stem
        FROM files JOIN directory_details USING (directory_index)
        WHERE is_image(extension) AND stem IN (SELECT stem FROM unpaired))
    FROM unpaired
    ANTI JOIN with_image ON with_image.directory_index = unpaired.directory_index AND with_image.stem = unpaired.stem
        AND extension = get_label_extension()
    ANTI JOIN documents ON documents.directory_index = unpaired.directory_index AND documents.name = unpaired.name
    WHERE NOT is_non_label_stem(unpaired.stem);
DROP VIEW label_files;
"""
SELECT_SAMPLES = """
SELECT details.key_prefix || name AS key, split, details.path_prefix || name AS image,
    size AS image_size, version AS image_version,
    actual.path_prefix || paired.stem || '.' || get_label_extension() AS label, label_size, label_version,
    CASE WHEN paired.label_directory_index IS NULL
        THEN expected.key_prefix || paired.stem || '.' || get_label_extension() END AS label_expected,
    get_other_key(details.key_prefix || name, first_key, last_key) AS label_rival,
    details.class_name
FROM paired JOIN directory_details details USING (directory_index)
LEFT JOIN prefixes actual ON actual.directory_index = paired.label_directory_index
LEFT JOIN prefixes expected ON expected.directory_index = details.primary_label_index
LEFT JOIN ambiguous_labels USING (label_id)
UNION ALL BY NAME
SELECT key_prefix || name AS key, split, path_prefix || name AS label, size AS label_size, version AS label_version
FROM orphans JOIN prefixes USING (directory_index)
"""
SELECT_READ_FILES = """
SELECT file_id, true AS is_sample FROM paired
UNION ALL SELECT label_id, false FROM paired
UNION ALL SELECT file_id, false FROM orphans
"""


class ListEntry(NamedTuple):
    """An image that an image list names."""

    split: str | None
    directory: str
    name: str


class ImageTree(NamedTuple):
    """A directory tree in which every image is a sample."""

    root: str
    get_split: Callable[[str], str | None]
    """Return the split of a directory of the tree."""


@dataclass
class LabelMatcher:
    """Collects image trees and image lists, and matches their images with label files."""

    root: str
    """The directory that sample keys are relative to."""
    get_label_directories: Callable[[str], Sequence[str]] = lambda directory: ()
    """Return up to two directories that may hold the labels of an image directory, in order of preference."""
    label_extension: str = "txt"
    get_class_name: Callable[[str], str | None] = lambda directory: None
    """Return the class of all images in a directory."""
    trees: list[ImageTree] = field(default_factory=list)
    image_lists: list[Iterable[ListEntry]] = field(default_factory=list)

    def add_split_tree(self, tree_root: str, split: str) -> None:
        """Add a tree whose images all belong to `split`."""
        self.trees.append(ImageTree(tree_root, lambda _: split))

    def add_tree(self, tree_root: str, base_directory: str) -> None:
        """Add a tree whose splits are inferred from the directory names below `base_directory`."""
        self.trees.append(ImageTree(tree_root, lambda directory: infer_directory_split(directory, base_directory)))

    def create_plan(self, catalog: Catalog) -> SamplePlan:
        """Scan the image and label directories, and match their files."""
        image_roots = [tree.root for tree in self.trees]
        label_roots = [label_root for root in image_roots for label_root in self.get_label_directories(root)]
        catalog.scan_directories([*image_roots, *label_roots], recursive=True)
        tree_directories = {
            (tree.get_split(directory), directory)
            for tree in self.trees
            for directory in catalog.get_scanned_tree(tree.root)
        }
        image_directories = tree_directories | self._load_list_entries(catalog)
        candidates = {directory: self.get_label_directories(directory) for _, directory in image_directories}
        label_directories = [directory for directories in candidates.values() for directory in directories]
        catalog.scan_directories([*candidates, *label_directories], recursive=False)

        _load_split_directories(catalog, "tree_directories", tree_directories)
        _load_split_directories(catalog, "label_directories", self._list_label_directories(catalog, image_directories))
        documents = [
            (catalog.register_directory(paths.get_parent(path)), paths.get_name(path)) for path in catalog.documents
        ]
        catalog.load_table("documents", DOCUMENT_SCHEMA, documents)
        self._load_directory_labels(catalog, candidates)
        catalog.load_prefixes(self.root)
        catalog.db.execute(f"CREATE MACRO get_label_extension() AS '{self.label_extension}'")
        catalog.db.execute(f"CREATE MACRO is_non_label_stem(stem) AS regexp_full_match(stem, '{NON_LABEL_STEM}')")
        catalog.db.execute(CREATE_TABLES)
        return SamplePlan(catalog.db.sql(SELECT_SAMPLES), read_files=catalog.db.sql(SELECT_READ_FILES))

    def _load_list_entries(self, catalog: Catalog) -> set[SplitDirectory]:
        """Stream `image_lists` into the table `list_entries`, and return the directories that they name."""
        listed_directories: set[SplitDirectory] = set()

        def generate_rows() -> Iterator[tuple[str | None, int, str]]:
            for entries in self.image_lists:
                for split, directory, name in entries:
                    listed_directories.add((split, directory))
                    yield split, catalog.register_directory(directory), name

        catalog.load_table("list_entries", LIST_ENTRY_SCHEMA, generate_rows())
        return listed_directories

    def _load_directory_labels(self, catalog: Catalog, candidates: dict[str, Sequence[str]]) -> None:
        """Create the table `directory_labels`. `candidates` has the label directories of each image directory."""
        no_indices = (None, None)
        label_indices = {
            directory: [*map(catalog.register_directory, label_directories), *no_indices][:2]
            for directory, label_directories in candidates.items()
        }
        rows = (
            (index, self.get_class_name(directory), *label_indices.get(directory, no_indices))
            for directory, index in catalog.directory_indices.items()
        )
        catalog.load_table("directory_labels", DIRECTORY_LABELS_SCHEMA, rows)

    def _list_label_directories(self, catalog: Catalog, image_directories: set[SplitDirectory]) -> list[SplitDirectory]:
        """Return the directories to search for orphans, each with its split, or None if it serves several."""
        directory_splits = defaultdict[str, set[str | None]](set)
        for split, image_directory in image_directories:
            for directory in self.get_label_directories(image_directory):
                directory_splits[directory].add(split)
        for tree in self.trees:
            for label_root in self.get_label_directories(tree.root):
                for directory in catalog.get_scanned_tree(label_root):
                    directory_splits[directory].add(tree.get_split(tree.root + directory[len(label_root) :]))
        return [
            (splits.pop() if len(splits) == 1 else None, directory) for directory, splits in directory_splits.items()
        ]


def _load_split_directories(catalog: Catalog, table_name: str, directories: Iterable[SplitDirectory]) -> None:
    rows = [(split, catalog.register_directory(directory)) for split, directory in directories]
    catalog.load_table(table_name, SPLIT_DIRECTORY_SCHEMA, rows)
