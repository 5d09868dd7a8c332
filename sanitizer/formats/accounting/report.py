"""The entry point of accounting: turns the unread files of a source into counts, findings or a UsageError."""

import os
from collections.abc import Iterator
from dataclasses import replace

from sanitizer.errors import NotFoundError, UsageError
from sanitizer.formats.accounting.advice import describe_document, describe_opaque_file, describe_parallel_files
from sanitizer.formats.accounting.class_lists import find_class_list_conflicts
from sanitizer.formats.accounting.inventory import Inventory
from sanitizer.formats.accounting.outside_source import find_labels_outside
from sanitizer.formats.accounting.parallel_files import find_parallel_files
from sanitizer.formats.accounting.splits import (
    find_absent_roles,
    find_empty_splits,
    find_missing_shards,
    find_unread_splits,
    is_empty_directory,
)
from sanitizer.formats.accounting.unread_documents import find_opaque_labels, find_unread_documents
from sanitizer.formats.base import Discovery
from sanitizer.formats.catalog import Catalog
from sanitizer.formats.dataset import Dataset
from sanitizer.formats.directory_names import LABEL_DIRECTORY
from sanitizer.formats.escaping import unescape_name
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths

MAX_REPORTED_LABEL_SETS = 8
HAS_LABELS_QUERY = """
SELECT 1 FROM planned WHERE image NOT NULL AND (label_size > 0 OR class_name NOT NULL OR class_number NOT NULL) LIMIT 1
"""
# Ultralytics' `cache=disk` writes these files beside the images.
DELETE_IMAGE_CACHES = """
DELETE FROM unread WHERE extension = 'npy' AND directory_index IN (SELECT directory_index FROM sample_images)
"""
NON_REGULAR_FILES_QUERY = """
SELECT directory_index, name, extension FROM unread WHERE size IS NULL ORDER BY name, directory_index
"""


def account_for_files(source: Source, catalog: Catalog, discovery: Discovery, is_format_explicit: bool) -> Dataset:
    """Return the dataset of `discovery` with its unread files and their findings.

    Raise UsageError if a run would silently lose samples, or check no labels although the source has some.
    """
    inventory = Inventory(source, catalog, discovery.plan)
    dataset = discovery.dataset
    is_images_format = dataset.format == "images"
    if dataset.format == "yolo" and inventory.query_rows("SELECT 1 FROM unread WHERE extension = 'npy' LIMIT 1"):
        inventory.query_rows(DELETE_IMAGE_CACHES)
    dataset = replace(dataset, unread_files=inventory.count_unread_files())
    findings = [*dataset.findings, *_describe_denials(catalog)]
    if dataset.unread_files:
        _reject_dangling_directories(inventory, is_images_format)
    if is_images_format and not is_format_explicit:
        _check_unread_labels(inventory, dataset)
        findings += [*find_labels_outside(inventory), *_find_empty_label_directories(source)]
    elif not is_images_format and not dataset.is_archived and dataset.unread_files:
        findings += _check_unread_labels(inventory, dataset)
    if dataset.format in ("yolo", "darknet"):
        findings += find_class_list_conflicts(inventory, dataset.classes)
    if not source.is_file:
        tar_paths = inventory.query_column("SELECT image FROM planned") if dataset.is_archived else []
        findings += find_missing_shards([*catalog.documents, *map(unescape_name, tar_paths)])
    dataset = _check_splits(inventory, replace(dataset, findings=findings))
    inventory.drop_relations()  # sorting the plan needs the memory
    return dataset


def _check_unread_labels(inventory: Inventory, dataset: Dataset) -> list[DatasetFinding]:
    """Return a finding for each set of unread labels; raise UsageError instead if the format read no labels."""
    source = inventory.source
    is_images_format = dataset.format == "images"
    (image_count,) = inventory.query_column("SELECT count(*) FROM sample_images")
    parallel_files = list(find_parallel_files(inventory, image_count, masks_are_samples=is_images_format))
    label_sets = list(map(describe_parallel_files, parallel_files))
    read_extensions = set() if source.is_file else set(map(paths.get_extension, inventory.catalog.documents))
    for document in find_unread_documents(inventory, image_count, [files.extension for files in parallel_files]):
        if document.damage and paths.get_extension(document.path) in read_extensions:
            raise UsageError(
                f"{document.path} cannot be read because {document.damage}, so its samples would be lost; "
                "restore or remove it"
            )
        label_sets.append(describe_document(document))
    # Class directories do not count as labels, because `image_2` and `batch_1` are also read as classes.
    if is_images_format or not inventory.query_rows(HAS_LABELS_QUERY):
        label_sets += map(describe_opaque_file, find_opaque_labels(inventory))
        if label_sets:
            details = "".join(
                f"{description}. To check them, {advice}; "
                for description, advice in label_sets[:MAX_REPORTED_LABEL_SETS]
            )
            raise UsageError(
                f"{source.path} holds labels that the {dataset.format} format does not read: {details}"
                "or pass --format images to check only the images"
            )
    return [
        DatasetFinding("labels-unread", f"These labels were not read: {description}. To check them, {advice}.")
        for description, advice in label_sets[:MAX_REPORTED_LABEL_SETS]
    ]


def _describe_denials(catalog: Catalog) -> Iterator[DatasetFinding]:
    """Yield one finding for all the parts of the source that could not be listed."""
    if messages := sorted(set(map(str, catalog.denials))):
        others = f", and {len(messages) - 1:,} more" if len(messages) > 1 else ""
        message = f"Part of the source was not listed, and any samples in it were not checked: {messages[0]}{others}."
        yield DatasetFinding("config-mismatch", message)


def _find_empty_label_directories(source: Source) -> Iterator[DatasetFinding]:
    for name in source.entries.directories:
        directory = paths.join(source.directory, name)
        if LABEL_DIRECTORY.fullmatch(name) and is_empty_directory(source, directory):
            yield DatasetFinding("config-mismatch", f"{paths.to_uri(directory)} is empty, so only images were checked.")


def _check_splits(inventory: Inventory, dataset: Dataset) -> Dataset:
    """Declare the splits that a source directory implies, so that a split without samples fails the run."""
    absent_roles = set() if inventory.source.is_file else find_absent_roles(inventory)
    if not absent_roles:
        return dataset
    findings = list(find_unread_splits(inventory, absent_roles))
    implied_splits = [finding.split for finding in findings if finding.split]
    implied_splits += find_empty_splits(inventory, absent_roles)
    declared_splits = dataset.declared_splits or implied_splits
    return replace(dataset, findings=[*dataset.findings, *findings], declared_splits=declared_splits)


def _reject_dangling_directories(inventory: Inventory, is_images_format: bool) -> None:
    """Raise NotFoundError for a dangling symlink that may replace a class, a split or a directory of samples."""
    non_regular_files = inventory.query_rows(NON_REGULAR_FILES_QUERY)
    if not non_regular_files:
        return
    read_ancestors = inventory.get_read_ancestors()
    for directory_index, name, extension in non_regular_files:
        path = inventory.get_path(directory_index, name)
        is_among_samples = paths.get_parent(path) in read_ancestors
        is_nested = paths.get_parent(path) != inventory.source.directory
        may_hold_samples = is_images_format or (not extension and (is_nested or SPLIT_NAME.fullmatch(name)))
        if is_among_samples and may_hold_samples and os.path.islink(path) and not os.path.exists(path):
            raise NotFoundError(
                f"{path} is a link to {os.readlink(path)}, which does not exist, so its samples would be lost; "
                "restore the target or remove the link"
            )
