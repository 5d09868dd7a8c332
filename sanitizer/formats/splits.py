"""Inferring dataset splits from the names of directories and documents."""

import re
from collections.abc import Collection

from sanitizer.storage import paths

SPLIT_NAME = re.compile(
    r"(?i)(train(ing|val)?|(mini)?val(id|idation)?|test(ing)?|dev|eval)([-_]?(\d++|dev|set|data|images|imgs))*"
)
TRAINING_SPLIT = re.compile(r"(?i)(?<![a-z])(mini)?train")
EVALUATION_SPLIT = re.compile(r"(?i)(?<![a-z])(mini)?(?:(?P<val>val|dev|eval)|(?P<test>test|hold-?out))")


def get_split_role(split: str) -> str | None:
    """Return `train`, `val` or `test`, or None for a split such as `extra`."""
    if TRAINING_SPLIT.search(split):
        return "train"
    match = EVALUATION_SPLIT.search(split)
    return match.lastgroup if match else None


def add_training_fields(fields_by_split: dict[str, list[str]], label_fields: Collection[str]) -> dict[str, list[str]]:
    """Return `fields_by_split`, where each validation split also has the `label_fields` of the training splits."""
    training_splits = [split for split in fields_by_split if get_split_role(split) == "train"]
    training_fields = {field for split in training_splits for field in fields_by_split[split] if field in label_fields}
    return {
        split: sorted({*fields, *training_fields}) if get_split_role(split) == "val" else fields
        for split, fields in fields_by_split.items()
    }


def find_split_name(relative_directory: str) -> str | None:
    """Return the first component of `relative_directory` that matches `SPLIT_NAME`."""
    return next(filter(SPLIT_NAME.fullmatch, relative_directory.split("/")), None)


def infer_directory_split(directory: str, root: str) -> str | None:
    """Return the first component of `directory` below `root` that matches `SPLIT_NAME`."""
    return find_split_name(paths.make_relative(directory, root))


def infer_document_split(path: str, root: str) -> str | None:
    """Return the split in the file name of `path`, as in `instances_val2017.json`, or else in its nearest directory.

    Directories are searched up to and including `root`.
    """
    words = re.split(r"[-_. ]", paths.get_stem(path))
    directory_names = paths.make_relative(paths.get_parent(path), paths.get_parent(root)).split("/")
    return next(filter(SPLIT_NAME.fullmatch, [*reversed(words), *reversed(directory_names)]), None)
