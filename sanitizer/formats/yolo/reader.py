"""The `yolo` format: an Ultralytics `data.yaml`, or only `images/` and `labels/` directories."""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sanitizer.errors import NotFoundError
from sanitizer.formats import label_text
from sanitizer.formats.base import Discovery, Format
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.class_lists import CLASS_LIST_NAMES, find_class_list
from sanitizer.formats.dataset import BoxFormat, Dataset
from sanitizer.formats.image_lists import read_image_list
from sanitizer.formats.pairing import LabelMatcher
from sanitizer.formats.path_resolver import PathResolver, get_ancestors, get_working_directories, resolve_images_option
from sanitizer.formats.sampling import read_prefix, sample_directories
from sanitizer.formats.source import Source
from sanitizer.formats.split_checks import check_empty_splits
from sanitizer.formats.yolo.data_yaml import SPLIT_BY_KEY, DataYaml
from sanitizer.formats.yolo.dataset_root import find_dataset_root
from sanitizer.formats.yolo.directories import (
    find_image_roots,
    find_split_image_roots,
    get_detached_label_directories,
    get_label_directories,
    get_label_directory,
)
from sanitizer.formats.yolo.masks import create_mask_matcher, create_semantic_dataset, find_mask_component
from sanitizer.model import DatasetFinding
from sanitizer.storage import MAX_DOCUMENT_BYTES, get_store, paths

if TYPE_CHECKING:
    from sanitizer.config import Settings

YAML_EXTENSIONS = (".yaml", ".yml")
YAML_KEY = re.compile(r"(?:^|[\r\n{,])\W{0,4}(\w++)\W{0,2}:")
MAX_PROBED_ENTRIES = 100
BASE_DATASET = Dataset("yolo", None, label_text.READER, {"label-missing": "warn"}, box_format=BoxFormat.YOLO)


def detect_signature(source: Source) -> str | None:
    if source.is_file:
        return "a YAML file" if paths.get_extension(source.path) in YAML_EXTENSIONS else None
    if yaml_paths := find_data_yamls(source):
        return paths.get_name(yaml_paths[0])
    for label_root in map(get_label_directory, find_split_image_roots(source)):
        if source.store.is_directory(label_root) and _is_text_label_tree(source, label_root):
            return "images/ and labels/"
    return None


def discover_samples(source: Source, settings: "Settings", catalog: Catalog) -> Discovery:
    images_root = resolve_images_option(settings.images)
    yaml_paths = [source.path] if source.is_file else find_data_yamls(source)
    if not yaml_paths:
        return _discover_from_directories(source, images_root, settings, catalog)
    config = DataYaml(source.require_single_file("dataset descriptions", yaml_paths))
    return _discover_from_yaml(source, config, images_root, settings, catalog)


def _is_text_label_tree(source: Source, label_root: str) -> bool:
    """Return whether a sample of `label_root` has `.txt` labels, or no labels of any other type."""
    has_other_files = False
    for _, names in sample_directories(source, label_root):
        extensions = {paths.get_extension(name) for name in names if name not in CLASS_LIST_NAMES} - {".cache"}
        if ".txt" in extensions:
            return True
        has_other_files = has_other_files or bool(extensions)
    return not has_other_files


def _has_data_yaml(source: Source) -> bool:
    return bool(find_data_yamls(source))


def find_data_yamls(source: Source) -> list[str]:
    """Return `data.yaml` if it exists, or else the YAML files that have a split key and a class key."""
    default_path = paths.join(source.directory, "data.yaml")
    if source.store.is_file(default_path):
        return [default_path]
    yaml_paths = []
    for name in source.list_non_images(source.directory).files:
        if paths.get_extension(name) in YAML_EXTENSIONS:
            path = paths.join(source.directory, name)
            keys = set(YAML_KEY.findall(read_prefix(path, MAX_DOCUMENT_BYTES).lower()))  # other YAML need not parse
            if keys & SPLIT_BY_KEY.keys() and keys & {"names", "nc"}:
                yaml_paths.append(path)
    return yaml_paths


def _discover_from_directories(
    source: Source, images_root: str | None, settings: "Settings", catalog: Catalog
) -> Discovery:
    root = source.directory
    if images_root:
        matcher = LabelMatcher(root, partial(get_detached_label_directories, images_root, root))
        image_roots = [images_root]
    else:
        matcher = LabelMatcher(root, partial(get_label_directories, root))
        image_roots = find_image_roots(source)
    for image_root in image_roots:
        matcher.add_tree(image_root, images_root or root)
    plan = matcher.create_plan(catalog)
    label_root = matcher.get_label_directories(image_roots[0])[0]
    class_list_directories = [root, label_root, paths.join(label_root, "train"), image_roots[0]]
    findings: list[DatasetFinding] = []
    classes = None if settings.classes else find_class_list(class_list_directories, findings)
    return Discovery(replace(BASE_DATASET, classes=classes, findings=findings), plan)


def _discover_from_yaml(
    source: Source, config: DataYaml, images_root: str | None, settings: "Settings", catalog: Catalog
) -> Discovery:
    findings: list[DatasetFinding] = []
    catalog.documents.add(config.path)
    yaml_directory = paths.get_parent(config.path)
    _, first_split_path = config.split_paths[0]
    root = images_root or find_dataset_root(config.raw_root, first_split_path, yaml_directory, findings)
    resolver = PathResolver([root], [root, yaml_directory], findings)
    classes = None
    if not settings.classes:
        classes = config.read_classes(resolver, findings) or find_class_list([root, yaml_directory], findings)
    first_split = PathResolver([root], [root, yaml_directory], []).find_path(first_split_path) or root
    if mask_component := find_mask_component(source, config, root, first_split, settings.task):
        dataset = create_semantic_dataset(config, classes)
        matcher = create_mask_matcher(source, root, mask_component, first_split)
    else:
        dataset = replace(
            BASE_DATASET, classes=classes, keypoint_shape=config.read_keypoint_shape(), extras=config.read_extras()
        )
        matcher = _create_text_matcher(root, images_root, yaml_directory)
    config_lines = {}
    path_counts = Counter(split for split, _ in config.split_paths)
    for split, raw_path in config.split_paths:
        path = resolver.find_path(raw_path)
        if path is None:
            findings.append(_check_missing_split(config, split, raw_path, root))
            continue
        config_lines[split] = f"{split}: {raw_path}"
        if get_store(path).is_file(path):
            list_resolver = _create_list_resolver(path, root, yaml_directory, images_root, findings)
            matcher.image_lists.append(read_image_list(path, split, list_resolver))
            catalog.documents.add(path)
        else:
            matcher.add_split_tree(path, split)
            if path_counts[split] > 1 and not any(get_store(path).list_directory(path, MAX_PROBED_ENTRIES)):
                message = f"{config.name} has `{config_lines[split]}`, which is empty."
                findings.append(DatasetFinding("config-mismatch", message, split))
    plan = matcher.create_plan(catalog)

    findings += check_empty_splits(plan, config_lines, config.path)
    findings += [*config.check_split_keys(), *config.check_class_ids(classes), *config.check_flip_indices()]
    return Discovery(replace(dataset, findings=findings, declared_splits=list(config_lines)), plan)


def _create_text_matcher(root: str, images_root: str | None, yaml_directory: str) -> LabelMatcher:
    """Return a matcher for `.txt` labels. With `images_root`, they may also be beside the YAML."""
    matcher = LabelMatcher(root, partial(get_label_directories, root))
    if images_root:
        matcher.get_label_directories = lambda directory: [
            get_label_directory(directory),
            get_detached_label_directories(images_root, yaml_directory, directory)[0],
        ]
    return matcher


def _create_list_resolver(
    list_path: str, root: str, yaml_directory: str, images_root: str | None, findings: list[DatasetFinding]
) -> PathResolver:
    """Return a resolver for the entries of the image list at `list_path`."""
    list_directory = paths.get_parent(list_path)
    bases = [list_directory, root, *get_ancestors(yaml_directory, 2), *get_working_directories(yaml_directory)]
    return PathResolver(bases, [list_directory, root, yaml_directory], findings, images_root)


def _check_missing_split(config: DataYaml, split: str, raw_path: str, root: str) -> DatasetFinding:
    """Return the finding for an optional split whose `raw_path` is missing. Raise NotFoundError for a required one."""
    message = f"{config.name} has `{split}: {raw_path}`, which is not in {paths.to_uri(root)}"
    if re.search("[\a-\r\x1b]", raw_path):
        message += " (in double quotes a backslash escapes, so put Windows paths in single quotes)"
    # Roboflow names all three splits whether or not it exported them.
    if split == "train" or (split == "val" and "roboflow" not in config.values):
        raise NotFoundError(f"{message}; correct the path, or pass --images with the dataset's root")
    return DatasetFinding("config-mismatch", f"{message}.", split)


FORMAT = Format("yolo", discover_samples, detect_signature, describes_masks=_has_data_yaml)
