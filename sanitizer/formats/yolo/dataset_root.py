"""Resolving the `path:` of a `data.yaml`, which often refers to another machine or working directory."""

from sanitizer.errors import NotFoundError
from sanitizer.formats.path_resolver import (
    Candidate,
    PathResolver,
    get_ancestors,
    get_working_directories,
    is_directory,
)
from sanitizer.model import DatasetFinding
from sanitizer.storage import paths


def find_dataset_root(
    raw_root: str | None, first_split_path: str, yaml_directory: str, findings: list[DatasetFinding]
) -> str:
    """Return the first interpretation of `raw_root` under which `first_split_path` exists, or else `yaml_directory`.

    Raise NotFoundError if the only match is a directory of the same name that may be an outdated copy.
    """
    working_directories = get_working_directories(yaml_directory)
    base_directories = [yaml_directory, *working_directories]
    ancestors = get_ancestors(yaml_directory, 1)
    resolver = PathResolver(base_directories, ancestors, findings)
    candidates = list(resolver.generate_candidates(raw_root)) if raw_root else []
    candidates.append(Candidate(yaml_directory, is_relocated=bool(raw_root)))
    # The YAML of a copied dataset refers to the copy, not to a sibling with the name of the original.
    candidates.sort(
        key=lambda entry: (entry.is_relocated, entry.is_relocated and not paths.is_within(entry.path, yaml_directory))
    )
    exact_paths = {entry.path for entry in PathResolver(base_directories, [], []).generate_candidates(raw_root or ".")}
    possible_copy = None
    for candidate in candidates:
        if is_directory(candidate.path) and PathResolver([candidate.path], [candidate.path], []).find_path(
            first_split_path
        ):
            # A directory that holds the YAML moved with it. Any other may be an outdated copy.
            if candidate.path in exact_paths or paths.is_within(yaml_directory, candidate.path):
                return resolver.accept_candidate(raw_root or "", candidate)
            possible_copy = possible_copy or candidate.path

    # Ultralytics looks in its `datasets` directory, and YOLOv5 starts from its checkout, above the YAML.
    checkouts = [*ancestors[1:], *working_directories]
    dataset_directories = [paths.join(parent, "datasets") for parent in (yaml_directory, *checkouts) if raw_root]
    for base in [*dataset_directories, *checkouts]:
        root = next(PathResolver([base], [base], []).generate_candidates(raw_root or "."), None)
        if root is None or root.is_relocated:
            continue
        if split_path := PathResolver([root.path], [], []).find_path(first_split_path):
            resolver.accept_candidate(first_split_path, Candidate(split_path, is_relocated=not raw_root))
            return root.path
    if possible_copy:
        uri = paths.to_uri(possible_copy)
        raise NotFoundError(
            f"`path: {raw_root}` does not exist, and {uri} may be an outdated copy of it; restore "
            f"the directory or correct `path`, or pass --images {uri} to use that one"
        )
    return yaml_directory
