"""Assigning splits from the lists under `ImageSets`. An image that no list names is still a sample."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from sanitizer.codecs import is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.documents import read_text_lines
from sanitizer.formats.list_text import parse_cell
from sanitizer.formats.path_resolver import normalize_slashes
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.storage import paths

MAX_LINE_LENGTH = 4096
REQUIRED_SPLITS = ("train", "val")  # scripts write an empty `test.txt` when nothing is held out
# Some lists have a flag after the name, and some have the path of the XML file or mask after that of the image.
TRAILING_COLUMN = re.compile(r"(\s{2}1|\s-1|\t[01]|\s\S+\.xml|(?<=\.jpg)\s\S+\.png)$")
ENTRY_SCHEMA = pa.schema(dict.fromkeys(("split", "image_stem", "label_stem", "key_stem"), pa.string()))
CREATE_MEMBERS = """
CREATE TABLE split_members AS SELECT DISTINCT * FROM image_set_entries
    WHERE split <> 'trainval' OR image_stem NOT IN (SELECT image_stem FROM image_set_entries WHERE split = 'val')
"""
# The images with their splits, then the listed images that are missing, then the remaining orphan labels.
SELECT_SAMPLES = """
SELECT matched.* REPLACE (coalesce(split_members.split, matched.split) AS split)
FROM matched LEFT JOIN split_members ON get_stem(image) = split_members.image_stem WHERE image NOT NULL
UNION ALL BY NAME
SELECT key_stem || '.jpg' AS key, missing.split, image_stem || '.jpg' AS image, label, label_size, label_version
FROM (FROM split_members ANTI JOIN matched ON get_stem(image) = image_stem) AS missing
LEFT JOIN (FROM matched WHERE image IS NULL) ON label = label_stem || '.{extension}'
UNION ALL BY NAME
FROM matched ANTI JOIN split_members ON label = label_stem || '.{extension}' WHERE image IS NULL
"""


class ImageSet(NamedTuple):
    """The list of one split, with the two trees that its entries are relative to."""

    path: str
    image_root: str
    label_root: str

    @property
    def split(self) -> str:
        return paths.get_stem(self.path)


def find_image_sets(
    source: Source, root: str, label_roots: Mapping[str, str], list_directories: Sequence[str]
) -> list[ImageSet]:
    """Return the split lists beside each annotation tree, from the first of `list_directories` that has any.

    `label_roots` maps image roots to label roots.
    """
    return [
        ImageSet(path, image_root, label_root)
        for image_root, label_root in label_roots.items()
        for path in _find_split_lists(
            source, label_root if label_root == root else paths.get_parent(label_root), list_directories
        )
    ]


def apply_image_sets(
    plan: SamplePlan, image_sets: Sequence[ImageSet], root: str, catalog: Catalog, label_extension: str
) -> SamplePlan:
    """Return `plan` with the splits of `image_sets`, and a sample for each listed image that is missing."""
    entries = (entry for image_set in image_sets for entry in _read_entries(image_set, root))
    catalog.load_table("image_set_entries", ENTRY_SCHEMA, entries)
    catalog.db.execute(CREATE_MEMBERS)
    plan.samples.create_view("matched")
    return SamplePlan(catalog.db.sql(SELECT_SAMPLES.format(extension=label_extension)))


def list_required_splits(image_sets: Sequence[ImageSet]) -> list[str]:
    return [image_set.split for image_set in image_sets if image_set.split in REQUIRED_SPLITS]


def list_image_set_files(source: Source, catalog: Catalog) -> Iterator[str]:
    """Yield every file under `ImageSets`. The lists that are not splits only repeat their entries."""
    for directory in catalog.get_scanned_tree(source.directory):
        if "ImageSets" in directory.split("/")[-2:]:
            yield from (paths.join(directory, name) for name in source.list_cached(directory).files)


def _find_split_lists(source: Source, parent: str, list_directories: Sequence[str]) -> list[str]:
    """Return the split lists in `parent`, without the per-class lists, and without `trainval` if `train` exists."""
    for directory in (paths.resolve(parent, name) for name in list_directories):
        stems = {paths.get_stem(name) for name in source.list_cached(directory).files if name.endswith(".txt")}
        splits = set(filter(SPLIT_NAME.fullmatch, stems))
        if "train" in splits:
            splits.discard("trainval")
        if splits:
            return [paths.join(directory, f"{split}.txt") for split in sorted(splits)]
    return []


def _read_entries(image_set: ImageSet, root: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield a row of `ENTRY_SCHEMA` for each name in `image_set`."""
    path, image_root, label_root = image_set
    split = image_set.split
    key_directory = paths.make_relative(image_root, root)
    for line in read_text_lines(path, MAX_LINE_LENGTH):
        if "\0" in line:
            raise UsageError(f"{path} is not a list of names, one on each line; save it as UTF-8 text")
        name = TRAILING_COLUMN.sub("", normalize_slashes(parse_cell(line.rstrip("\r\n"))))
        if paths.is_within(name, paths.get_name(image_root)):
            name = name.partition("/")[2]
        if is_image_name(name) or name.endswith(".xml"):
            name = name.rpartition(".")[0]
        if name and not name.startswith("# "):
            key_stem = f"{key_directory}/{name}".lstrip("/")
            yield split, paths.join(image_root, name), paths.join(label_root, name), key_stem
