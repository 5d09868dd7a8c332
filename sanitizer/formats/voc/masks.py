"""The semantic masks of a VOC dataset: `SegmentationClass`, with the splits of `ImageSets/Segmentation`."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from sanitizer.errors import UsageError
from sanitizer.formats.base import Discovery
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.label_trees import IMAGE_DIRECTORY, match_label_trees
from sanitizer.formats.pairs.class_tables import find_class_table
from sanitizer.formats.pairs.datasets import create_mask_dataset
from sanitizer.formats.path_resolver import is_directory, resolve_images_option
from sanitizer.formats.source import Source
from sanitizer.formats.voc.image_sets import (
    apply_image_sets,
    find_image_sets,
    list_image_set_files,
    list_required_splits,
)
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

if TYPE_CHECKING:
    from sanitizer.config import Settings

MASK_DIRECTORY = "SegmentationClass"
MASK_ROOT = re.compile(rf"(?s).*?/{MASK_DIRECTORY}(?=/|$)")
LIST_DIRECTORY = "ImageSets/Segmentation"


def has_mask_lists(source: Source) -> bool:
    """Return whether the source directory itself has VOC's masks and their lists."""
    return MASK_DIRECTORY in source.entries.directories and is_directory(paths.join(source.directory, LIST_DIRECTORY))


def find_mask_roots(source: Source, catalog: Catalog) -> list[str]:
    """Return the mask directories of `source`, which `catalog` has scanned."""
    matches = (MASK_ROOT.match(path, len(source.directory)) for path in catalog.get_scanned_tree(source.directory))
    return sorted({match.string[: match.end()] for match in matches if match})


def discover_masks(source: Source, mask_roots: list[str], settings: "Settings", catalog: Catalog) -> Discovery:
    """List the images that have a mask in `mask_roots`, and those that should."""
    images_root = resolve_images_option(settings.images)
    root = images_root or source.directory
    if images_root:
        label_roots = {images_root: source.require_single_file("mask directories", mask_roots)}
    else:
        label_roots = {_find_image_root(source, mask_root): mask_root for mask_root in mask_roots}
    plan = match_label_trees(root, label_roots, "png", catalog)
    image_sets = find_image_sets(source, root, label_roots, [LIST_DIRECTORY])
    if image_sets:  # only some of the images have masks, and the lists say which
        plan = apply_image_sets(plan, image_sets, root, catalog, "png")
        plan = replace(plan, samples=plan.samples.filter("split NOT NULL OR label NOT NULL"))
    catalog.documents.update(list_image_set_files(source, catalog))
    findings: list[DatasetFinding] = []
    directories = [source.directory, *map(paths.get_parent, mask_roots), *mask_roots]
    table = find_class_table(directories, findings, catalog.documents)
    dataset = create_mask_dataset(table, settings.pairs.ignore, findings)
    return Discovery(replace(dataset, declared_splits=list_required_splits(image_sets)), plan)


def _find_image_root(source: Source, mask_root: str) -> str:
    parent = paths.get_parent(mask_root)
    names = list(filter(IMAGE_DIRECTORY.fullmatch, source.list_cached(parent).directories))
    if not names:
        raise UsageError(f"found no JPEGImages beside {paths.to_uri(mask_root)}; pass --images")
    return paths.join(parent, "JPEGImages" if "JPEGImages" in names else min(names))
