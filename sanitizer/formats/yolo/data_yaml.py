"""Parsing and checking an Ultralytics `data.yaml`, in all the variants that tools write."""

import difflib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from sanitizer.errors import NotFoundError, UsageError
from sanitizer.formats.class_lists import (
    UNDECODABLE_CHARACTER,
    build_unnamed_classes_finding,
    check_name_encoding,
    parse_count,
    read_class_list,
)
from sanitizer.formats.labels import parse_number
from sanitizer.formats.path_resolver import PathResolver
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths, read_document
from sanitizer.yaml_text import NULL_SCALARS, parse_yaml

SPLIT_BY_KEY = {
    "train": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "minival": "minival",
}
MAX_SPLIT_KEY_LENGTH = 39


class DataYaml:
    """The content of the `data.yaml` at `path`. Its methods raise UsageError for invalid values."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.name = paths.to_uri(paths.get_name(path))
        self._text = read_document(path)
        self.values = self._parse_values(NULL_SCALARS)
        self.split_paths = [(split, entry) for key, split in SPLIT_BY_KEY.items() for entry in self._parse_paths(key)]
        """Each split with each of its raw paths."""
        if not self.split_paths:
            raise UsageError(f"{path} names no `train`, `val` or `test` images, so it does not describe a YOLO dataset")

    @property
    def raw_root(self) -> str | None:
        """The value of `path:`. Undecodable characters become `?`, so that it is treated as a stale path."""
        value = self.values.get("path")
        return UNDECODABLE_CHARACTER.sub("?", value) if isinstance(value, str) else None

    def read_classes(self, resolver: PathResolver, findings: list[DatasetFinding]) -> Mapping[int, str] | None:
        """Return the classes of `names` and `nc`. `resolver` locates the file if `names` is the path of a list."""
        class_count = None if self.values.get("nc") is None else parse_count(self.values["nc"], f"`nc` in {self.path}")
        value = self.values.get("names") or []
        if isinstance(value, str):
            value = self._parse_names_string(value, class_count, resolver, findings)
        raw_classes = _normalize_names(value)
        if None in raw_classes.values():  # a class may be called `null`
            raw_classes = _normalize_names(self._parse_values(nulls=("",))["names"])
        if not raw_classes:
            return {class_id: str(class_id) for class_id in range(class_count or 0)} or None
        class_ids = [parse_count(key, f"each key of `names` in {self.path}") for key in raw_classes]
        if class_count is not None and class_count != len(class_ids):
            raise UsageError(f"{self.path} has `nc: {class_count}` but {len(class_ids)} names; make them agree")
        for name in raw_classes.values():
            if isinstance(name, dict | list):
                raise UsageError(f"each of `names` in {self.path} must be text, not {str(name)[:60]}; put it in quotes")
        names = [name or "" for name in raw_classes.values()]
        check_name_encoding(names, self.path)
        classes = dict(sorted(zip(class_ids, names, strict=True)))
        unnamed_ids = [class_id for class_id, name in classes.items() if not name.strip()]
        if unnamed_ids:
            findings.append(build_unnamed_classes_finding(unnamed_ids, self.path))
        return classes | {class_id: str(class_id) for class_id in unnamed_ids}

    def read_keypoint_shape(self) -> tuple[int, int] | None:
        shape = self._parse_integers("kpt_shape")
        if shape and (len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]):
            raise UsageError(f"`kpt_shape` in {self.path} must be the number of keypoints and then 2 or 3, not {shape}")
        return (shape[0], shape[1]) if shape else None

    def read_extras(self) -> dict[str, Any]:
        """Return the keys that only a trainer uses, with the types that it expects."""
        extras: dict[str, Any] = {}
        if flip_indices := self._parse_integers("flip_idx"):
            extras["flip_idx"] = flip_indices
        if self.values.get("channels") is not None:
            extras["channels"] = parse_count(self.values["channels"], f"`channels` in {self.path}")
        if keypoint_names := self.values.get("kpt_names"):
            extras["kpt_names"] = keypoint_names
        if value := self.values.get("kpt_oks_sigmas"):
            sigmas = list(map(parse_number, value)) if isinstance(value, list) else [math.nan]
            if not all(map(math.isfinite, sigmas)):
                raise UsageError(f"`kpt_oks_sigmas` in {self.path} must be a list of numbers, not {value!r}")
            extras["kpt_oks_sigmas"] = sigmas
        return extras

    def check_split_keys(self) -> Iterator[DatasetFinding]:
        """Yield a finding for each key that resembles a split but is not in `SPLIT_BY_KEY`."""
        for key in sorted(self.values):
            if key in SPLIT_BY_KEY or not self.values[key] or len(key) > MAX_SPLIT_KEY_LENGTH:
                continue
            if SPLIT_NAME.fullmatch(key) or difflib.get_close_matches(key, [*SPLIT_BY_KEY], cutoff=0.8):
                message = f"{self.name} has `{key}:`, which is not `train`, `val` or `test`, so it was not checked."
                yield DatasetFinding("config-mismatch", message)

    def check_class_ids(self, classes: Mapping[int, str] | None) -> Iterator[DatasetFinding]:
        """Yield a finding unless the ids of `classes` are consecutive from 0."""
        if classes and max(classes) >= len(classes):
            message = f"{self.name} numbers {len(classes)} names up to {max(classes)}; Ultralytics counts from 0."
            yield DatasetFinding("config-mismatch", message)

    def check_flip_indices(self) -> Iterator[DatasetFinding]:
        """Yield a finding unless `flip_idx` is a permutation of the keypoints that is its own inverse."""
        indices = self._parse_integers("flip_idx")
        shape = self.read_keypoint_shape()
        if not indices:
            return
        if not shape:
            error = "but no `kpt_shape`"
        elif len(indices) != shape[0] or sorted(indices) != list(range(len(indices))):
            error = f"which must have each index from 0 to {shape[0] - 1} once, or flipping raises or loses keypoints"
        elif any(indices[flipped_index] != index for index, flipped_index in enumerate(indices)):
            error = "which does not swap keypoints in pairs, so a flipped image gets wrong keypoints"
        else:
            return
        yield DatasetFinding("config-mismatch", f"{self.name} has `flip_idx: {indices}`, {error}.")

    def _parse_values(self, nulls: tuple[str, ...]) -> dict[str, Any]:
        """Return the top-level mapping with lowercase keys. `nulls` are the scalars that become None."""
        document = parse_yaml(self._text, self.path, allow_duplicate_keys=True, nulls=nulls)
        return {str(key).lower(): value for key, value in document.items()} if isinstance(document, dict) else {}

    def _parse_integers(self, key: str) -> list[int]:
        values = self.values.get(key) or []
        if not isinstance(values, list) or not all(re.fullmatch("[0-9]{1,6}", str(value)) for value in values):
            raise UsageError(f"`{key}` in {self.path} must be a list of integers, not {values!r}")
        return [int(value) for value in values]

    def _parse_paths(self, key: str) -> list[str]:
        value = self.values.get(key)
        entries = [entry for entry in (value if isinstance(value, list) else [value]) if entry]
        for entry in entries:
            if not isinstance(entry, str) or UNDECODABLE_CHARACTER.search(entry):
                raise UsageError(f"`{key}` in {self.path} must be a path or a list of paths in UTF-8, not {entry!r}")
        return [entry.strip() for entry in entries if entry.strip()]

    def _parse_names_string(
        self, text: str, class_count: int | None, resolver: PathResolver, findings: list[DatasetFinding]
    ) -> list[str]:
        """Return the names of a `names` that is a string: the path of a class list, or comma-separated names."""
        check_name_encoding([text], self.path)
        if paths.get_extension(text) in (".names", ".txt"):
            if list_path := resolver.find_path(text):
                return read_class_list(list_path, findings, class_count)
            raise NotFoundError(f"{self.path} has `names: {text}`, and there is no such file")
        if re.match(r"\d+:|-\S", text):  # YAML folds such lines into one string
            raise UsageError(f"`names` in {self.path} needs a space after each `:` or `-`, in {text[:60]!r}")
        return [name.strip() for name in text.split(",") if name.strip()]


def _normalize_names(names: Any) -> dict[Any, Any]:
    """Convert `names` to a mapping by class id. It may be a mapping, a list, or a list of `- 0: cat` entries."""
    if isinstance(names, dict):
        return names
    if all(isinstance(entry, dict) and all(str(key).isdecimal() for key in entry) for entry in names):
        return {class_id: name for entry in names for class_id, name in entry.items()}
    return dict(enumerate(names))
