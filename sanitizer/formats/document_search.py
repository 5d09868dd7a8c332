"""Finding the annotation documents of a source, and the directories that may hold their images."""

import re
from collections.abc import Callable

from sanitizer.codecs import is_image_name
from sanitizer.formats.directory_names import ANNOTATION_DIRECTORIES, DOCUMENT_DIRECTORY
from sanitizer.formats.path_resolver import PathResolver, resolve_images_option
from sanitizer.formats.source import Source, is_possibly_truncated
from sanitizer.formats.splits import SPLIT_NAME, infer_document_split
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths
from sanitizer.storage.base import DirectoryEntries

IMAGE_DIRECTORY = re.compile(r"(?i)(jpeg)?images?|imgs?|data|flicke?r\d+k[-_](dataset|images)")
LIKELY_DOCUMENT_NAME = re.compile(r"(?i)annotations|instances|coco")
# Probed by name in a large directory, whose truncated listing may omit them.
CONVENTIONAL_NAMES = (
    "_annotations.coco.json",
    "_annotations.createml.json",
    "_annotations.csv",
    "annotations.json",
    "annotations.xml",
)
MAX_CANDIDATE_COUNT = 50
MAX_SUBDIRECTORY_COUNT = 20
MAX_SEARCH_DEPTH = 2


def find_documents(source: Source, extensions: tuple[str, ...], is_document: Callable[[str], bool]) -> list[str]:
    """Return the files that have one of `extensions` and pass `is_document`, or `source` itself if it is a file.

    The search covers the source directory and its annotation and split directories.
    """
    if source.is_file:
        return [source.path]
    documents: list[str] = []
    queue = [(source.directory, 0)]
    while queue:
        directory, depth = queue.pop(0)
        file_names, subdirectory_names = _list_searched_entries(source, directory, extensions)
        candidates = [paths.join(directory, name) for name in file_names if name.lower().endswith(extensions)]
        # If the first of many candidates are not documents, the directory holds one such file per image.
        if len(candidates) > MAX_CANDIDATE_COUNT and not any(map(is_document, candidates[:3])):
            candidates = [path for path in candidates if LIKELY_DOCUMENT_NAME.search(paths.get_name(path))]
            candidates = candidates[:MAX_CANDIDATE_COUNT]
        documents += filter(is_document, candidates)
        if depth < MAX_SEARCH_DEPTH:
            queue += [
                (paths.join(directory, name), depth + 1)
                for name in subdirectory_names
                if DOCUMENT_DIRECTORY.fullmatch(name) or SPLIT_NAME.fullmatch(name)
            ]
    # `trainval` repeats the samples of two splits.
    splits = {path: (infer_document_split(path, source.directory) or "").lower() for path in documents}
    has_train = any(re.match("train(?!val)", split) for split in splits.values())
    return [path for path, split in splits.items() if not (has_train and split.startswith("trainval"))]


def _list_searched_entries(source: Source, directory: str, extensions: tuple[str, ...]) -> DirectoryEntries:
    """Return the entries of `directory` that may be or hold documents with one of `extensions`.

    A large subdirectory is not listed further if it has no images, as YOLO's `labels/train`, or if it lies beside an
    annotation directory, as COCO's `train2017`.
    """
    entries = source.list_cached(directory)
    if not is_possibly_truncated(entries):
        return entries
    has_annotation_directory = any(name in source.entries.directories for name in ANNOTATION_DIRECTORIES)
    if directory == source.directory or (not has_annotation_directory and any(map(is_image_name, entries.files))):
        entries = source.list_non_images(directory)
    unlisted_names = [name for name in CONVENTIONAL_NAMES if name.endswith(extensions) and name not in entries.files]
    found_names = [name for name in unlisted_names if source.store.is_file(paths.join(directory, name))]
    return DirectoryEntries(found_names + entries.files, entries.directories)


def get_dataset_root(source: Source) -> str:
    """Return the source directory, or its parent if it is an annotation directory."""
    return _strip_document_directory(source.directory)


def create_image_resolver(
    source: Source, document: str, images_option: str | None, findings: list[DatasetFinding]
) -> PathResolver:
    """Return a resolver for the image paths in `document`. It searches `--images`, or else conventional directories."""
    root = get_dataset_root(source)
    document_directory = paths.get_parent(document)
    images_root = resolve_images_option(images_option)
    search_roots = [images_root] if images_root else [_strip_document_directory(document_directory), root]
    split = infer_document_split(document, root)
    subset = paths.get_stem(document).rpartition("_")[2]
    directories = [
        directory
        for search_root in search_roots
        for directory in _list_image_directories(source, search_root, split, subset)
    ]
    if not images_root:
        directories.append(document_directory)
    return PathResolver(directories, directories, findings, images_root)


def _strip_document_directory(directory: str) -> str:
    return paths.get_parent(directory) if DOCUMENT_DIRECTORY.fullmatch(paths.get_name(directory)) else directory


def _list_image_directories(source: Source, root: str, split: str | None, subset: str) -> list[str]:
    """Return the directories under `root` that may hold the images of a document, most likely first.

    `subset` is the last word of the document's name. The directory of another split is excluded, because it may hold
    a different image of the same name.
    """

    def list_subdirectories(parents: list[str], is_selected: Callable[[str], object]) -> list[str]:
        subdirectories = []
        for parent in parents:
            entries = source.list_non_images(parent) if parent == source.directory else source.list_cached(parent)
            names = filter(is_selected, entries.directories)
            ranked_names = sorted(names, key=lambda name: name not in (split, subset))
            subdirectories += [paths.join(parent, name) for name in ranked_names[:MAX_SUBDIRECTORY_COUNT]]
        return subdirectories

    def matches_document(name: str) -> bool:
        is_same_split = split and SPLIT_NAME.fullmatch(name) and name.lower()[:3] == split.lower()[:3]
        return name == subset or bool(is_same_split)

    image_roots = list_subdirectories([root], IMAGE_DIRECTORY.fullmatch)
    split_directories = list_subdirectories([*image_roots, root], matches_document)
    split_image_directories = list_subdirectories(split_directories, IMAGE_DIRECTORY.fullmatch)
    other_directories = list_subdirectories(image_roots, lambda name: not (split and SPLIT_NAME.fullmatch(name)))
    return [*split_directories, *split_image_directories, *image_roots, root, *other_directories]
