"""Matching each directory of label files, such as VOC annotations, with its directory of images."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from sanitizer.formats.catalog import Catalog
from sanitizer.formats.class_lists import find_label_map
from sanitizer.formats.pairing import LabelMatcher
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

IMAGE_DIRECTORY = re.compile(r"(?i)(jpe?g|png)?[-_]?(images?|imgs?|photos?|pictures?)|image_2")
NON_SAMPLE_DIRECTORY = re.compile(r"(?i)ImageSets|Segmentation.*|masks?")


def find_label_trees(
    source: Source, images_root: str | None, catalog: Catalog, label_directories: Collection[str]
) -> tuple[str, dict[str, str]]:
    """Return the dataset root, and the root of the annotation tree for the root of each image tree.

    `catalog` must have scanned the source directory.
    """
    root = source.directory
    if images_root and label_directories:
        common_prefix = posixpath.commonprefix([f"{directory}/" for directory in label_directories])
        return images_root, {images_root: common_prefix.rpartition("/")[0]}
    image_directories = catalog.find_directories("is_image(extension)")
    if not image_directories:  # the source is the annotation directory itself
        root = paths.get_parent(root)
        names = filter(IMAGE_DIRECTORY.fullmatch, source.list_cached(root).directories)
        image_directories = [paths.join(root, name) for name in names]
    return root, match_directories(root, image_directories, label_directories)


def match_label_trees(root: str, label_roots: Mapping[str, str], extension: str, catalog: Catalog) -> SamplePlan:
    """Pair the images of the trees from `find_label_trees` with the label files of `extension`."""
    matcher = LabelMatcher(root, partial(_get_label_directories, label_roots), extension)
    for image_root in label_roots:
        matcher.add_tree(image_root, root)
    return matcher.create_plan(catalog)


def find_tree_classes(
    source: Source, root: str, catalog: Catalog, findings: list[DatasetFinding]
) -> Mapping[int, str] | None:
    """Return the class list of the dataset at `root`, or that of the source directory if `root` is `--images`."""
    directory = root if paths.is_within(source.directory, root) else source.directory
    catalog.documents.add(paths.join(directory, "labels.txt"))
    return find_label_map(directory, findings)


def _get_label_directories(label_roots: Mapping[str, str], image_directory: str) -> list[str]:
    """Return the directory that mirrors `image_directory` in its annotation tree, and then the root of that tree."""
    image_root = max((root for root in label_roots if paths.is_within(image_directory, root)), key=len)
    label_root = label_roots[image_root]
    mirrored = label_root + image_directory[len(image_root) :]
    return [image_directory] if mirrored == image_directory else list(dict.fromkeys([mirrored, label_root]))


def match_directories(
    root: str, image_directories: Collection[str], label_directories: Collection[str]
) -> dict[str, str]:
    """Map the root of each image tree to the root of the annotation tree that mirrors it.

    The paths of two such trees differ in one component, as `JPEGImages/a` and `Annotations/a` do.
    """
    # The components of image paths, by their parent and their subpath. The empty subpath stands for any.
    image_components = defaultdict[tuple[str, str], set[str]](set)
    for directory in set(image_directories) - set(label_directories):
        for parent, component, subpath in _list_components(root, directory):
            if not NON_SAMPLE_DIRECTORY.fullmatch(component) and not SPLIT_NAME.fullmatch(component):
                image_components[parent, subpath].add(component)
                image_components[parent, ""].add(component)
    label_roots = {}
    for directory in sorted(set(label_directories) - set(image_directories)):
        if candidates := list(_rank_candidates(root, directory, image_components)):
            _, image_root, label_root = min(candidates)
            label_roots[image_root] = label_root
    mixed_directories = set(label_directories) & set(image_directories)
    if not label_roots:
        return {root: root} if mixed_directories else {}
    return label_roots | {path: path for path in mixed_directories if path != root and path not in label_roots}


def _rank_candidates(
    root: str, label_directory: str, image_components: Mapping[tuple[str, str], set[str]]
) -> Iterator[tuple[tuple[int, ...], str, str]]:
    """Yield a rank, an image root and a label root for each possible match of `label_directory`.

    A conventional image directory name ranks first, then a mirrored tree, then the nearest directory.
    """
    for parent, component, subpath in _list_components(root, label_directory):
        mirrored_names = image_components[parent, subpath] - {component}
        for name in image_components[parent, ""] - {component}:
            is_conventional = bool(IMAGE_DIRECTORY.fullmatch(name))
            if not SPLIT_NAME.fullmatch(component) and (is_conventional or mirrored_names == {name}):
                rank = (not is_conventional, name not in mirrored_names, -len(parent), name != "JPEGImages")
                matches_tree = name in mirrored_names or SPLIT_NAME.fullmatch(subpath)
                yield rank, paths.join(parent, name), paths.join(parent, component) if matches_tree else label_directory


def _list_components(root: str, directory: str) -> list[tuple[str, str, str]]:
    """Return the parent path, the name and the remaining subpath of each component of `directory` below `root`."""
    components = paths.make_relative(directory, root).split("/") if directory != root else []
    return [
        (paths.join(root, *components[:index]), component, "/".join(components[index + 1 :]))
        for index, component in enumerate(components)
    ]
