"""Listing the containers of a source, such as tars. The plan has a row for each, and workers find their samples."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from sanitizer.errors import NotFoundError
from sanitizer.formats.catalog import Catalog, get_prefixes
from sanitizer.formats.escaping import escape_name, unescape_name
from sanitizer.formats.sample_plan import SamplePlan
from sanitizer.formats.source import Source, expand_braces
from sanitizer.schemas import PLAN
from sanitizer.storage import paths

CONTAINER_SCHEMA = pa.schema([PLAN.field(name) for name in ("image", "key", "split", "image_size", "image_version")])


class ContainerFile(NamedTuple):
    """`name` is escaped. `size` and `version` are None for a missing container."""

    directory: str
    name: str
    size: int | None = None
    version: str | None = None

    @property
    def path(self) -> str:
        return paths.join(self.directory, unescape_name(self.name))


def list_containers(source: Source, catalog: Catalog, name_pattern: str) -> list[ContainerFile]:
    """Return the files that `source` names, or else those below it whose names contain a match of `name_pattern`."""
    has_explicit_names = source.is_file or source.has_braces
    catalog.scan_directories([source.directory], recursive=not has_explicit_names)
    query = "SELECT directory_index, name, size, version FROM files WHERE regexp_matches(name, ?)"
    rows = catalog.db.execute(query, ["" if has_explicit_names else name_pattern]).fetchall()
    directories = list(catalog.directory_indices)
    files = {(directories[index], name): (size, version) for index, name, size, version in rows}
    requested = sorted(files)
    if has_explicit_names:
        names = dict.fromkeys(expand_braces(paths.get_name(source.path)))
        requested = [(source.directory, escape_name(name)) for name in names]
        if not any(location in files for location in requested):
            raise NotFoundError(f"no file matches {source.path}")
    return [ContainerFile(*location, *files.get(location, ())) for location in requested]


def plan_containers(
    catalog: Catalog, root: str, containers: Sequence[ContainerFile], splits: Sequence[str | None]
) -> SamplePlan:
    """Return a plan with a row for each of `containers`, whose keys are relative to `root`."""
    rows = []
    for (directory, name, size, version), split in zip(containers, splits, strict=True):
        path_prefix, key_prefix = get_prefixes(directory, root)
        rows.append((path_prefix + name, key_prefix + name, split, size, version))
    catalog.load_table("containers", CONTAINER_SCHEMA, rows)
    return SamplePlan(catalog.db.sql("FROM containers"))
