"""Finding the dataset in a zip that the user passes, directly or as the only file of a directory."""

import re
from collections.abc import Callable

from sanitizer.errors import UsageError
from sanitizer.formats.source import Source
from sanitizer.formats.splits import SPLIT_NAME
from sanitizer.storage import find_zip, get_store, paths

DOCUMENTATION_NAME = re.compile(r"(?i)(readme|licen[cs]e).*")


def resolve_zip_source(source: Source, is_skipped: Callable[[str], bool]) -> Source:
    """Return the source inside a zip that `source` stands for, or else `source`.

    `is_skipped` selects the directories that are not part of the source.
    """
    if not source.is_file and (names := _list_sole_zips(source, is_skipped)):
        if len(names) > 1:
            raise UsageError(f"{source.path} holds several zips; pass the ones to check: {', '.join(names)}")
        return resolve_zip_source(Source(paths.join(source.path, names[0])), is_skipped)
    path = enter_zip(source.path)
    return source if path == source.path else resolve_zip_source(Source(path), is_skipped)


def enter_zip(path: str) -> str:
    """Return the top directory of the data if `path` is a zip. If `path` is in a zip, add the slash after its root."""
    archive = find_zip(path)
    if _is_zip_name(path) and get_store(path).is_file(path):
        if archive:
            raise UsageError(f"{paths.to_uri(path)} is a zip inside a zip; unpack the outer one")
        if not find_zip(f"{path}#"):
            raise UsageError(f"a name beside {paths.to_uri(path)} starts with the zip's name and #; rename either")
        return _skip_wrapper_directories(f"{path}#")
    return paths.resolve(f"{archive}#", path[len(archive) + 1 :]) if archive else path


def _skip_wrapper_directories(directory: str) -> str:
    """Descend while `directory` holds nothing but one subdirectory, unless the name of that one gives a split."""
    file_names, subdirectory_names = get_store(directory).list_directory(directory)
    has_data = not all(map(DOCUMENTATION_NAME.fullmatch, file_names))
    if has_data or len(subdirectory_names) != 1 or SPLIT_NAME.fullmatch(subdirectory_names[0]):
        return directory
    return _skip_wrapper_directories(paths.join(directory, subdirectory_names[0]))


def _list_sole_zips(source: Source, is_skipped: Callable[[str], bool]) -> list[str]:
    """Return the names of the zips in the directory `source`, if it has nothing else but documentation."""
    file_names, subdirectory_names = source.entries
    names = [name for name in file_names if not DOCUMENTATION_NAME.fullmatch(name)]
    if source.has_braces or not names or not all(map(_is_zip_name, names)):
        return []
    return names if all(is_skipped(paths.join(source.path, name)) for name in subdirectory_names) else []


def _is_zip_name(path: str) -> bool:
    return paths.get_extension(path) == ".zip"
