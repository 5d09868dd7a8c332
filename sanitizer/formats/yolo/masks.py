"""The semantic masks of an Ultralytics dataset: `masks_dir` and `label_mapping` in its `data.yaml`."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from sanitizer.codecs import is_image_name
from sanitizer.errors import UsageError
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.pairing import LabelMatcher
from sanitizer.formats.pairs.class_tables import ClassTable
from sanitizer.formats.pairs.datasets import create_mask_dataset
from sanitizer.formats.pairs.finalization import has_binary_masks, infer_target_properties
from sanitizer.formats.path_resolver import is_directory, normalize_slashes
from sanitizer.formats.sampling import find_first_label_file, sample_directories, sample_file_names
from sanitizer.formats.source import Source
from sanitizer.formats.statistics import FactsStatistics
from sanitizer.formats.yolo.data_yaml import DataYaml
from sanitizer.formats.yolo.directories import get_label_directories, get_label_directory
from sanitizer.model import DatasetFinding, Task
from sanitizer.storage import paths

DEFAULT_DIRECTORY = "masks"
IGNORE_VALUE = 255
INTEGER = re.compile(r"-?[0-9]{1,6}")


def find_mask_component(
    source: Source, config: DataYaml, root: str, first_split_path: str, task: Task | None
) -> str | None:
    """Return the path component that replaces `images` in the path of a mask, or None if the labels are text.

    Without `masks_dir`, that is `masks` if `root` has such a directory and no text labels.
    """
    if task not in (None, "segment"):
        return None
    value = config.values.get("masks_dir")
    if not value:
        has_masks = is_directory(paths.join(root, DEFAULT_DIRECTORY))
        return DEFAULT_DIRECTORY if has_masks and not _has_text_labels(source, root, first_split_path) else None
    if not isinstance(value, str):
        raise UsageError(f"`masks_dir` in {config.path} must be the name of a directory, not {value!r}")
    return normalize_slashes(value.strip()).strip("/")


def _has_text_labels(source: Source, root: str, split_path: str) -> bool:
    """Return whether `root` has `labels`, or a label directory of the split at `split_path` has YOLO rows."""
    if is_directory(paths.join(root, "labels")):
        return True
    label_paths = (
        paths.join(directory, name)
        for label_root in filter(is_directory, get_label_directories(root, split_path))
        for directory, names in sample_directories(source, label_root)
        for name in names
        if name.endswith(".txt")
    )
    return bool(find_first_label_file(label_paths))


def create_mask_matcher(source: Source, root: str, component: str, first_split_path: str) -> LabelMatcher:
    """Return a matcher for PNG masks or, if the first split seems to have none, for its most common kind of image."""
    is_list = not is_directory(first_split_path)
    mask_root = paths.join(root, component) if is_list else _get_mask_directories(component, first_split_path)[0]
    names = filter(is_image_name, sample_file_names(source, mask_root))
    extensions = Counter(name.rpartition(".")[2] for name in names)
    extension = "png" if "png" in extensions or not extensions else extensions.most_common(1)[0][0]
    return LabelMatcher(root, partial(_get_mask_directories, component), extension)


def _get_mask_directories(component: str, image_directory: str) -> list[str]:
    """Return the directory with the masks of `image_directory`, as the only item."""
    mask_directory = get_label_directory(image_directory, component)
    if mask_directory == image_directory:
        raise UsageError(
            f"masks are found by replacing `images` in a path with `masks_dir: {component}`, which does not change "
            f"{paths.to_uri(image_directory)}; move the images, or pass --format pairs"
        )
    return [paths.make_absolute(mask_directory)]


def create_semantic_dataset(config: DataYaml, classes: Mapping[int, str] | None) -> Dataset:
    """Return the dataset of `config`. With one class, Ultralytics takes 0 for background and 1 for that class."""
    if classes and len(classes) == 1:
        classes = dict(enumerate(["background", *classes.values()]))
    table = ClassTable(classes or {}, _read_label_mapping(config))
    extras = {"label_mapping": table.class_by_value} if table.class_by_value else {}
    return replace(create_mask_dataset(table, IGNORE_VALUE, []), extras=extras, finalize=_finalize_dataset)


def _read_label_mapping(config: DataYaml) -> dict[int, int]:
    mapping = config.values.get("label_mapping") or {}
    if not isinstance(mapping, dict):
        raise UsageError(f"`label_mapping` in {config.path} must map pixel values to class ids, as in `7: 0`")
    class_by_value = {}
    for raw_value, raw_class in mapping.items():
        value = str(raw_value).strip()
        class_id = str(IGNORE_VALUE if raw_class in (None, "ignore_label") else raw_class).strip()
        if not (INTEGER.fullmatch(value) and INTEGER.fullmatch(class_id)):
            raise UsageError(
                f"`label_mapping` in {config.path} has `{value[:60]}: {class_id[:60]}`; "
                "each entry must map an integer to an integer or to `ignore_label`"
            )
        class_by_value[int(value)] = int(class_id)
    return class_by_value


def _finalize_dataset(dataset: Dataset, statistics: FactsStatistics) -> Dataset:
    """Make 255 invalid if it is the foreground of binary masks, because Ultralytics would ignore every object."""
    targets = infer_target_properties(dataset, statistics)
    if not has_binary_masks(replace(dataset, targets=targets), statistics):
        return replace(dataset, targets=targets)
    message = "The masks hold only 0 and 255, and Ultralytics ignores 255; add `label_mapping: {255: 1}` to the YAML."
    findings = [*dataset.findings, DatasetFinding("config-mismatch", message)]
    return replace(dataset, targets=replace(targets, ignore_value=None), findings=findings)
